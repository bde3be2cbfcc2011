"""Large S3 clients read and write through `weir`, over TLS, in front of MinIO."""

import random
import subprocess
import sys
from pathlib import Path

import pytest

from processes import find, free_address
from valkey_servers import certify

LARGE = random.Random(0).randbytes(20 << 20)
ACCESS, SECRET = "weir-access", "weir-secret"


@pytest.fixture
def run(weir, bucket, tmp_path):
    """Runs a client against the endpoint, which has the bucket `data`. `@` stands for its address."""
    (ca, _), address = certify(tmp_path / "tls"), free_address()
    tls = ["--tls-cert", ca.with_name("server.pem"), "--tls-key", ca.with_name("server.key")]
    flags = ["--allow-writes", "--s3-listen", address, "--listen=127.0.0.1:0", *tls]
    weir.output("start", f"data={bucket.url()}", *flags, WEIR_ACCESS_KEY=ACCESS, WEIR_SECRET_KEY=SECRET)
    env = weir.env | {"AWS_ACCESS_KEY_ID": ACCESS, "AWS_SECRET_ACCESS_KEY": SECRET, "PATH": "/usr/bin:/bin"}
    env |= dict.fromkeys(["AWS_ENDPOINT_URL", "S3_ENDPOINT_URL"], f"https://{address}")
    env |= dict.fromkeys(["AWS_CA_BUNDLE", "SSL_CERT_FILE"], str(ca))
    (tmp_path / "large").write_bytes(LARGE)

    def run(program, *args):
        command = [find(program), *(arg.replace("@", address) for arg in args)]
        done = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    yield run
    weir.output("stop")


S3CMD = ["s3cmd", "--host=@", "--host-bucket=@", "--ca-certs=tls/ca.pem"]
TOOLS = {
    "aws": (["aws", "s3"], "cp", "cp", "rm"),
    "s5cmd": (["s5cmd"], "cp", "cp", "rm"),
    "s3cmd": (S3CMD, "put", "get", "del"),
}


@pytest.mark.parametrize(("tool", "put", "get", "delete"), TOOLS.values(), ids=TOOLS)
def test_a_tool_uploads_copies_lists_downloads_and_deletes(run, tmp_path, tool, put, get, delete):
    run(*tool, put, "large", "s3://data/a")
    run(*tool, "cp", "s3://data/a", "s3://data/b")
    run(*tool, delete, "s3://data/a")
    assert [line[-1] for line in run(*tool, "ls", "s3://data/").splitlines()] == ["b"]
    run(*tool, get, "s3://data/b", "back")
    assert (tmp_path / "back").read_bytes() == LARGE


def test_duckdb(run):
    (extension,) = Path(find("duckdb")).parents[1].rglob("httpfs.duckdb_extension")
    script = f"""
        LOAD '{extension}'; SET ca_cert_file = 'tls/ca.pem';
        CREATE SECRET (TYPE s3, KEY_ID '{ACCESS}', SECRET '{SECRET}', ENDPOINT '@', URL_STYLE 'path');
        COPY (SELECT range AS n, range % 3 AS p FROM range(300000))
            TO 's3://data/t' (FORMAT parquet, PARTITION_BY p);
        SELECT sum(n) FROM 's3://data/t/*/*.parquet';
    """
    assert run("duckdb", "-unsigned", "-csv", "-c", script).split()[-1] == str(sum(range(300000)))


def test_s3torchconnector_reads_an_empty_object_and_saves_a_checkpoint(run, bucket):
    bucket.put("set/empty", b"")
    bucket.put("set/large", LARGE)
    script = """if True:
        import torch
        from s3torchconnector import S3Checkpoint, S3ClientConfig, S3MapDataset
        by_path = S3ClientConfig(force_path_style=True)
        where = dict(region="us-east-1", endpoint="https://@", s3client_config=by_path)
        checkpoints, weights = S3Checkpoint(**where), torch.rand(5_000_000)
        with checkpoints.writer("s3://data/model.pt") as file:
            torch.save(weights, file)
        with checkpoints.reader("s3://data/model.pt") as file:
            assert torch.load(file).equal(weights)
        print([len(item.read()) for item in S3MapDataset.from_prefix("s3://data/set/", **where)])
    """
    assert run(sys.executable, "-c", script).strip() == str([0, len(LARGE)])


def test_litdata(run, tmp_path):
    (tmp_path / "job.py").write_text("""if __name__ == "__main__":
        import litdata
        def same(number):
            return number
        options = dict(chunk_size=30, num_workers=1, start_method="fork")
        litdata.optimize(same, list(range(100)), "s3://data/lit", **options)
        print(sum(litdata.StreamingDataset("s3://data/lit", cache_dir="chunks")))
    """)
    assert run(sys.executable, "job.py").split()[-1] == str(sum(range(100)))
