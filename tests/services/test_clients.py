"""Unmodified S3 clients read and write through `weir serve`, in front of MinIO or a local folder."""

import hashlib
import io
import random
import re
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import boto3
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.fs
import pytest
import s3fs
from boto3.s3.transfer import TransferConfig
from botocore import UNSIGNED
from botocore.config import Config
from botocore.exceptions import ClientError

from processes import PATIENCE_SECONDS, fetch, find, free_address
from relay import run_relay

MIB = 1 << 20
ACCESS, SECRET, REGION = "weir-access", "weir/secret+value", "eu-north-1"
LARGE = random.Random(0).randbytes(11 * MIB + 3)
IN_PARTS = TransferConfig(multipart_threshold=5 * MIB, multipart_chunksize=5 * MIB)
ODD_KEYS = sorted(["a b", "a+b", "50%.bin", "a%20b", "données/数据", "x=1/y#2", "<b>&'(~)'$!"])


@dataclass(frozen=True)
class Gateway:
    url: str
    has_keys: bool

    def boto3(self, access=ACCESS, secret=SECRET, signature="s3v4"):
        config = Config(signature_version=signature, proxies={}, retries={"total_max_attempts": 1})
        keys = {"aws_access_key_id": access, "aws_secret_access_key": secret}
        return boto3.client("s3", endpoint_url=self.url, region_name=REGION, config=config, **keys)


@pytest.fixture
def serve(weir, bucket, tmp_path):
    """Serves the bucket's `root/` as `data`, and an empty folder as `local`."""

    @contextmanager
    def start(has_keys, **variables):
        (tmp_path / "local").mkdir()
        address, env = free_address(), {"WEIR_ACCESS_KEY": ACCESS, "WEIR_SECRET_KEY": SECRET}
        sources = [f"data={bucket.url('root')}", tmp_path / "local"]
        # Nothing expires, so a read that sees a write was told of it.
        flags = ["--allow-writes", "--stat-ttl=1h", "--s3-listen", address]
        with weir.start("serve", *sources, *flags, **variables, **(env if has_keys else {})):
            yield Gateway(f"http://{address}", has_keys)

    return start


@pytest.fixture(params=[True, False], ids=["keys", "open"])
def gateway(request, serve):
    with serve(request.param) as running:
        yield running


def read(client, bucket, key, **options):
    return client.get_object(Bucket=bucket, Key=key, **options)["Body"].read()


def keys(client, bucket, operation="list_objects_v2"):
    pages = client.get_paginator(operation).paginate(Bucket=bucket, PaginationConfig={"PageSize": 3})
    return [entry["Key"] for page in pages for entry in page.get("Contents", [])]


def refusal(operation, **arguments):
    with pytest.raises(ClientError) as raised:
        operation(**arguments)
    return raised.value.response["Error"]["Code"]


@pytest.mark.parametrize("name", ["data", "local"])
def test_boto3(gateway, bucket, tmp_path, name):
    client = gateway.boto3(signature="s3v4" if gateway.has_keys else UNSIGNED)

    def at_origin(key):
        if name == "local":
            return (tmp_path / "local" / key).read_bytes()
        return read(bucket.client, bucket.name, f"root/{key}")

    assert [found["Name"] for found in client.list_buckets()["Buckets"]] == ["data", "local"]
    for key in ODD_KEYS:
        client.put_object(Bucket=name, Key=key, Body=b"old")
        assert read(client, name, key) == b"old"
        etag = client.put_object(Bucket=name, Key=key, Body=key.encode())["ETag"]
        assert read(client, name, key, IfMatch=etag) == at_origin(key) == key.encode()
        client.copy_object(Bucket=name, Key="copy", CopySource={"Bucket": name, "Key": key})
        assert read(client, name, "copy") == key.encode()
    client.delete_object(Bucket=name, Key="copy")
    assert keys(client, name) == keys(client, name, "list_objects") == ODD_KEYS

    client.upload_fileobj(io.BytesIO(LARGE), name, "large", Config=IN_PARTS)
    client.copy({"Bucket": name, "Key": "large"}, name, "twin", Config=IN_PARTS)
    client.download_fileobj(name, "twin", downloaded := io.BytesIO(), Config=IN_PARTS)
    assert downloaded.getvalue() == at_origin("twin") == LARGE

    doomed = [{"Key": key} for key in [*ODD_KEYS, "large"]]
    assert client.delete_objects(Bucket=name, Delete={"Objects": doomed})["Deleted"] == doomed
    assert keys(client, name) == ["twin"]
    assert refusal(client.get_object, Bucket=name, Key="large") == "NoSuchKey"


def test_boto3_metadata_conditions_and_failed_uploads(gateway, bucket):
    client, target = gateway.boto3(), {"Bucket": "data", "Key": "a"}
    described = {"ContentType": "text/csv", "ContentEncoding": "br", "Metadata": {"who": "me  too"}}
    client.put_object(**target, Body=b"old", IfNoneMatch="*", ChecksumAlgorithm="SHA1", **described)
    assert described.items() <= bucket.client.head_object(Bucket=bucket.name, Key="root/a").items()
    client.copy_object(**target, CopySource="data/a", MetadataDirective="REPLACE", Metadata={"who": "you"})
    assert client.head_object(**target)["Metadata"] == {"who": "you"}
    client.copy_object(Bucket="local", Key="a", CopySource="data/a")
    assert read(client, "local", "a") == b"old"

    for options, code in [
        ({"IfNoneMatch": "*"}, "PreconditionFailed"),
        ({"IfMatch": '"other"'}, "PreconditionFailed"),
        ({"ChecksumCRC32": "AAAAAA=="}, "BadDigest"),
        ({"ObjectLockLegalHoldStatus": "ON"}, "NotImplemented"),
    ]:
        for body in [b"new", LARGE]:
            assert refusal(client.put_object, **target, Body=body, **options) == code
    upload = {**target, "UploadId": client.create_multipart_upload(**target)["UploadId"]}
    client.upload_part(**upload, PartNumber=1, Body=b"new")
    wrong = {"Parts": [{"PartNumber": 1, "ETag": "0" * 32}]}
    assert refusal(client.complete_multipart_upload, **upload, MultipartUpload=wrong) == "InvalidPart"
    client.abort_multipart_upload(**upload)
    assert refusal(client.upload_part, **upload, PartNumber=1, Body=b"new") == "NoSuchUpload"
    assert read(bucket.client, bucket.name, "root/a") == b"old"
    assert "Uploads" not in bucket.client.list_multipart_uploads(Bucket=bucket.name)


def test_an_acl_reaches_the_origin_with_every_kind_of_write(serve, minio):
    """MinIO checks the header's signature but keeps no ACLs, so the requests are read on their way."""
    acl, sent = {"ACL": "bucket-owner-full-control"}, []
    with (
        run_relay(int(minio.rsplit(":", 1)[1])) as relay,
        serve(has_keys=True, AWS_ENDPOINT_URL=f"http://{relay.address}") as gateway,
    ):
        relay.edit_request, client = lambda chunk: sent.append(chunk) or chunk, gateway.boto3()
        client.put_object(Bucket="data", Key="small", Body=b"x", **acl)
        client.put_object(Bucket="data", Key="large", Body=LARGE, **acl)
        client.upload_fileobj(io.BytesIO(LARGE), "data", "parts", ExtraArgs=dict(acl), Config=IN_PARTS)
        client.copy_object(Bucket="data", Key="copy", CopySource="data/small", **acl)
        client.copy_object(Bucket="data", Key="guarded", CopySource="data/small", IfNoneMatch="*", **acl)
        client.put_object(Bucket="data", Key="plain", Body=b"x")
        client.put_object(Bucket="local", Key="a", Body=b"x", **acl)
        client.copy_object(Bucket="data", Key="across", CopySource="local/a", **acl)
        assert client.head_object(Bucket="data", Key="small")["Metadata"] == {}
        assert refusal(client.put_object, Bucket="data", Key="open", ACL="public-read") == "NotImplemented"
    with_acl = rb"/root/(\w+)\S* HTTP/1.1\r\n(?:.+\r\n)*?x-amz-acl: bucket-owner-full-control\r\n"
    written = [key.decode() for key in re.findall(with_acl, b"".join(sent))]
    assert written == ["small", "large", "parts", "copy", "guarded", "across"]


def test_a_copy_keeps_or_drops_tags_as_it_is_asked(gateway, bucket):
    client, tags = gateway.boto3(), [{"Key": "keep", "Value": "forever"}]
    source = {"Bucket": bucket.name, "Key": "root/a b+é"}
    etag = bucket.client.put_object(**source, Body=b"x", Tagging="keep=forever")["ETag"]
    copy = {"Bucket": "data", "Key": "copy", "CopySource": {"Bucket": "data", "Key": "a b+é"}}
    for options, expected in [
        ({}, tags),
        ({"TaggingDirective": "REPLACE"}, []),
        ({"TaggingDirective": "REPLACE", "Tagging": "a=b"}, [{"Key": "a", "Value": "b"}]),
        ({"TaggingDirective": "COPY", "ACL": "private"}, tags),
        ({"MetadataDirective": "REPLACE", "Metadata": {"new": "yes"}}, tags),
        ({"CopySourceIfMatch": etag}, tags),
    ]:
        client.copy_object(**copy, **options)
        assert bucket.client.get_object_tagging(Bucket=bucket.name, Key="root/copy")["TagSet"] == expected
        assert client.head_object(Bucket="data", Key="copy")["Metadata"] == options.get("Metadata", {})
    for options, code in [
        ({"CopySourceIfMatch": '"other"'}, "PreconditionFailed"),
        ({"TaggingDirective": "COPY", "Bucket": "local"}, "NotImplemented"),
        ({"TaggingDirective": "MERGE"}, "InvalidArgument"),
    ]:
        assert refusal(client.copy_object, **copy | options) == code


def test_boto3_with_aws_chunked_bodies(gateway, bucket):
    """boto3 picks this framing only over TLS, as behind a proxy, so here it is told to."""
    client, sent = gateway.boto3(signature="s3v4" if gateway.has_keys else UNSIGNED), []

    def use_trailer(context, **_):
        context["checksum"]["request_algorithm"]["in"] = "trailer"

    for operation in ["PutObject", "UploadPart"]:
        client.meta.events.register(f"before-call.s3.{operation}", use_trailer)
    client.meta.events.register("before-send.s3", lambda request, **_: sent.append(request.headers))
    for data in [b"", b"small", LARGE]:
        client.upload_fileobj(io.BytesIO(data), "data", "a", Config=IN_PARTS)
        stored = bucket.client.get_object(Bucket=bucket.name, Key="root/a")
        assert (stored["Body"].read(), stored.get("ContentEncoding")) == (data, None)
    assert sum("X-Amz-Trailer" in headers for headers in sent) == 5


def test_presigned_urls(gateway):
    client = gateway.boto3()
    for key in ODD_KEYS:
        target = {"Bucket": "data", "Key": key}
        put = Request(client.generate_presigned_url("put_object", target), key.encode(), method="PUT")
        build_opener(ProxyHandler({})).open(put, timeout=PATIENCE_SECONDS).close()
        assert fetch(client.generate_presigned_url("get_object", target)) == key.encode()


def test_only_the_keys_open_the_endpoint(serve, bucket):
    bucket.put("root/a", b"private")
    target = {"Bucket": "data", "Key": "a"}
    with serve(has_keys=True) as gateway:
        for client, code in [
            (gateway.boto3(access="other"), "InvalidAccessKeyId"),
            (gateway.boto3(secret="other"), "SignatureDoesNotMatch"),
            (gateway.boto3(signature=UNSIGNED), "AccessDenied"),
            (gateway.boto3(signature="s3"), "InvalidRequest"),
        ]:
            assert refusal(client.get_object, **target) == refusal(client.delete_object, **target) == code
        with pytest.raises(HTTPError, match="403"):
            fetch(gateway.boto3().generate_presigned_url("get_object", target).replace("/a?", "/b?"))
        assert read(gateway.boto3(), "data", "a") == b"private"


@pytest.mark.parametrize("name", ["data", "local"])
def test_s3fs(gateway, name):
    login = {"key": ACCESS, "secret": SECRET} if gateway.has_keys else {"anon": True}
    options = {"use_listings_cache": False, "config_kwargs": {"proxies": {}, "region_name": REGION}}
    fs = s3fs.S3FileSystem(endpoint_url=gateway.url, **login, **options)
    files = {f"{name}/set/{key}": key.encode() for key in ODD_KEYS}
    fs.pipe(files)
    assert fs.cat(fs.find(f"{name}/set")) == files
    assert fs.glob(f"{name}/*/x=1/*") == [f"{name}/set/x=1/y#2"]

    with fs.open(f"{name}/large", "wb", block_size=5 * MIB) as file:
        for start in range(0, len(LARGE), MIB):
            file.write(LARGE[start : start + MIB])
    with fs.open(f"{name}/large", "ab") as file:
        file.write(b"more")
    fs.mv(f"{name}/large", f"{name}/moved")
    with fs.open(f"{name}/moved") as file:
        file.seek(5 * MIB - 1)
        assert file.read() == LARGE[5 * MIB - 1 :] + b"more"
    fs.rm(f"{name}/set", recursive=True)
    assert fs.find(name) == [f"{name}/moved"]


@pytest.mark.parametrize("name", ["data", "local"])
def test_pyarrow(gateway, name):
    login = {"access_key": ACCESS, "secret_key": SECRET} if gateway.has_keys else {"anonymous": True}
    fs = pyarrow.fs.S3FileSystem(endpoint_override=gateway.url, region=REGION, **login)
    table = pa.table({"id": range(3000), "split": ["train", "held out", "50%"] * 1000})
    layout = {"filesystem": fs, "format": "parquet"}
    ds.write_dataset(table, f"{name}/table", partitioning=["split"], partitioning_flavor="hive", **layout)
    dataset = ds.dataset(f"{name}/table", partitioning="hive", **layout)
    assert len(dataset.files) == 3
    assert dataset.to_table().sort_by("id") == table

    with fs.open_output_stream(f"{name}/large") as file:
        file.write(LARGE)
    fs.move(f"{name}/large", f"{name}/a b+c")
    with fs.open_input_file(f"{name}/a b+c") as file:
        assert file.read_at(2 * MIB, 9 * MIB) == LARGE[9 * MIB : 11 * MIB]
    fs.delete_dir(f"{name}/table")
    left = fs.get_file_info(pyarrow.fs.FileSelector(name, recursive=True))
    assert [found.base_name for found in left if found.is_file] == ["a b+c"]


@pytest.mark.parametrize("name", ["data", "local"])
def test_rclone(gateway, tmp_path, name):
    options = {"TYPE": "s3", "PROVIDER": "Other", "ENDPOINT": gateway.url, "UPLOAD_CUTOFF": "5M"}
    if gateway.has_keys:
        options |= {"ACL": "private", "STORAGE_CLASS": "STANDARD"}
        options |= {"ACCESS_KEY_ID": ACCESS, "SECRET_ACCESS_KEY": SECRET}
    env = {"HOME": str(tmp_path)} | {f"RCLONE_CONFIG_WEIR_{key}": value for key, value in options.items()}

    def rclone(*args):
        command = [find("rclone"), "--retries=1", "--low-level-retries=1", *args]
        done = subprocess.run(command, env=env, capture_output=True, timeout=2 * PATIENCE_SECONDS)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout

    files, up, down = (
        {key: key.encode() for key in ODD_KEYS} | {"large": LARGE},
        tmp_path / "up",
        tmp_path / "down",
    )
    for key, data in files.items():
        (up / key).parent.mkdir(parents=True, exist_ok=True)
        (up / key).write_bytes(data)
    rclone("copy", up, f"weir:{name}/set")
    rclone("move", f"weir:{name}/set", f"weir:{name}/moved")
    listed = rclone("lsf", "--recursive", "--files-only", f"weir:{name}").decode().splitlines()
    assert sorted(listed) == sorted(f"moved/{key}" for key in files)
    rclone("copy", f"weir:{name}/moved", down)
    assert {key: (down / key).read_bytes() for key in files} == files
    rclone("delete", f"weir:{name}/moved")
    assert rclone("lsf", "--recursive", "--files-only", f"weir:{name}") == b""


def test_tags_classes_checksums_and_versioning_are_the_origins(gateway, bucket):
    client, ours, theirs = (
        gateway.boto3(),
        {"Bucket": "data", "Key": "a"},
        {"Bucket": bucket.name, "Key": "root/a"},
    )
    settings = {"Tagging": "a=b", "StorageClass": "REDUCED_REDUNDANCY", "ChecksumAlgorithm": "SHA256"}
    put = client.put_object(**ours, Body=LARGE, **settings)
    assert put["ETag"] == f'"{hashlib.md5(LARGE).hexdigest()}"'
    for head in [
        it.head_object(**key, ChecksumMode="ENABLED") for it, key in [(client, ours), (bucket.client, theirs)]
    ]:
        assert (head["StorageClass"], head["ChecksumSHA256"]) == ("REDUCED_REDUNDANCY", put["ChecksumSHA256"])
    assert client.list_objects_v2(Bucket="data")["Contents"][0]["StorageClass"] == "REDUCED_REDUNDANCY"
    assert client.get_object(**ours, PartNumber=1)["ContentRange"] == f"bytes 0-{len(LARGE) - 1}/{len(LARGE)}"

    assert client.get_object_tagging(**ours)["TagSet"] == [{"Key": "a", "Value": "b"}]
    client.put_object_tagging(**ours, Tagging={"TagSet": (tags := [{"Key": "c", "Value": "d"}])})
    assert bucket.client.get_object_tagging(**theirs)["TagSet"] == tags
    client.delete_object_tagging(**ours)
    assert client.get_object_tagging(**ours)["TagSet"] == []

    client.upload_fileobj(io.BytesIO(LARGE), "data", "a", {"ChecksumAlgorithm": "SHA256"}, Config=IN_PARTS)
    assert bucket.client.head_object(**theirs, ChecksumMode="ENABLED")["ChecksumSHA256"].endswith("-3")
    bucket.keep_versions()
    assert [client.get_bucket_versioning(Bucket=name).get("Status") for name in ["data", "local"]] == [
        "Enabled",
        None,
    ]
    assert (
        refusal(client.put_object, Bucket="local", Key="a", ServerSideEncryption="AES256") == "NotImplemented"
    )


def test_encryption_is_asked_of_the_origin_and_told_to_readers(gateway, bucket):
    client, key = gateway.boto3(), {"Bucket": "data", "Key": "a"}
    assert (
        client.put_object(**key, Body=b"x", ServerSideEncryption="AES256")["ServerSideEncryption"] == "AES256"
    )
    assert bucket.client.head_object(Bucket=bucket.name, Key="root/a")["ServerSideEncryption"] == "AES256"
    assert client.get_object(**key)["ServerSideEncryption"] == "AES256"
    assert (
        refusal(client.put_object, **key, SSECustomerAlgorithm="AES256", SSECustomerKey="k" * 32)
        == "NotImplemented"
    )


def test_a_bucket_may_be_named_in_the_host(serve, bucket):
    bucket.put("root/data/a", b"bytes")
    with serve(has_keys=False, WEIR_ALLOW_HOST="weir.test") as gateway:

        def get(host, target):
            return fetch(Request(gateway.url + target, headers={"Host": host}))

        assert get("data.weir.test:1", "/data/a") == get("data.localhost", "/data/a") == b"bytes"
        assert b"<Key>data/a</Key>" in get("data.weir.test", "/?list-type=2")
        with pytest.raises(HTTPError, match="400"):
            get("weir.test", "/?list-type=2")
