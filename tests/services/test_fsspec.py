"""`weir::` under fsspec's own tests, and under pandas, pyarrow and zarr."""

import os
import pickle
import shutil
import tomllib

import fsspec
import numpy as np
import pandas as pd
import pyarrow.dataset
import pytest
import zarr
from fsspec.tests import abstract

from product import ROOT

pytestmark = pytest.mark.usefixtures("node")

# As installing the package does.
for name, target in tomllib.loads((ROOT / "python/pyproject.toml").read_text())["project"]["entry-points"][
    "fsspec.specs"
].items():
    fsspec.register_implementation(name, target, clobber=True)


class OnMinio(abstract.AbstractFixtures):
    @pytest.fixture
    def fs(self):
        return fsspec.filesystem("weir", target_protocol="s3")

    @pytest.fixture
    def fs_path(self, bucket):
        return bucket.name

    @pytest.fixture
    def supports_empty_directories(self):
        return False


class TestCopy(abstract.AbstractCopyTests, OnMinio):
    pass


class TestGet(abstract.AbstractGetTests, OnMinio):
    pass


class TestPut(abstract.AbstractPutTests, OnMinio):
    pass


class TestOpen(abstract.AbstractOpenTests, OnMinio):
    pass


class TestPipe(abstract.AbstractPipeTests, OnMinio):
    pass


@pytest.mark.parametrize("form", ["weir::s3://{bucket}", "weir://s3://{bucket}", "weir::{folder}"])
def test_each_spelling_of_a_url_lists_reads_and_writes(form, bucket, tmp_path):
    root = form.format(bucket=bucket.name, folder=tmp_path / "files")
    for name in ["a/1.txt.gz", "a/2.txt.gz", "b/c/3"]:
        with fsspec.open(f"{root}/{name}", "wt", compression="infer") as file:
            file.write(name)
    with fsspec.open_files(f"{root}/a/*.gz", "rt", compression="infer") as files:
        assert [file.read() for file in files] == ["a/1.txt.gz", "a/2.txt.gz"]

    fs, path = fsspec.url_to_fs(root)
    fs = pickle.loads(pickle.dumps(fs))
    assert fs.ls(path, detail=False) == [f"{path}/a", f"{path}/b"]
    assert fs.find(f"{path}/b", withdirs=True) == [f"{path}/b", f"{path}/b/c", f"{path}/b/c/3"]
    assert fsspec.open(fs.unstrip_protocol(f"{path}/b/c/3")).open().read() == b"b/c/3"
    last, missing = fs.cat_ranges([f"{path}/b/c/3", f"{path}/none"], -1, None)
    assert (last, type(missing)) == (b"3", FileNotFoundError)
    with pytest.raises(shutil.SameFileError):
        fs.mv(f"{path}/b/c/3", f"{path}/b/c/")
    fs.rm(f"{path}/a", recursive=True)
    assert (fs.exists(f"{path}/a"), fs.isdir(f"{path}/b")) == (False, True)


def test_a_transaction_writes_all_or_nothing(bucket):
    fs, path = fsspec.url_to_fs(f"weir::{bucket.url()}")
    with fs.transaction:
        fs.pipe_file(f"{path}/kept", b"x")
        assert not fs.exists(f"{path}/kept")
    with pytest.raises(ZeroDivisionError), fs.transaction:
        fs.write_text(f"{path}/dropped", "x") / 0
    assert fs.find(path) == [f"{path}/kept"]


def test_a_refusal_is_not_taken_for_absence_and_options_are_not_ignored(bucket):
    url = bucket.put("set/a", b"a")
    with pytest.raises(ValueError, match="endpoint_url"):
        fsspec.open(f"weir::{url}", s3={"endpoint_url": "http://127.0.0.1:1"})
    fs, path = fsspec.url_to_fs(f"weir::{url}")
    os.environ["AWS_SECRET_ACCESS_KEY"] = "wrong"
    for call in (fs.exists, fs.isfile, fs.find, lambda path: fs.glob(path[:-1] + "*")):
        with pytest.raises(PermissionError):
            call(path)


def test_pandas_and_pyarrow_fetch_only_the_column_that_they_read(bucket, node):
    rng = np.random.default_rng(1)
    table = pd.DataFrame(
        {"label": rng.integers(0, 10, 20_000)} | {f"x{n}": rng.random(20_000) for n in range(50)}
    )
    for part in range(2):
        table.to_parquet(f"weir::{bucket.url(f'set/{part}.parquet')}")
    assert pd.read_parquet(f"weir::{bucket.url('set/0.parquet')}", columns=["label"]).equals(table[["label"]])
    assert node.downloaded() < 400_000

    fs, path = fsspec.url_to_fs(f"weir::{bucket.url('set')}")
    both = pyarrow.dataset.dataset(path, filesystem=fs).to_table().to_pandas()
    assert both.equals(pd.concat([table, table], ignore_index=True))
    table.head().to_csv(f"weir::{bucket.url('a.csv.gz')}", index=False)
    assert np.allclose(pd.read_csv(f"weir::{bucket.url('a.csv.gz')}"), table.head())


def test_zarr_writes_and_reads_chunks_and_shards(bucket, node):
    values, url = np.random.default_rng(1).random((200, 200)), f"weir::{bucket.url('a.zarr')}"
    group = zarr.open_group(url, mode="w")
    group.create_array("chunked", data=values, chunks=(50, 50))
    group.create_array("sharded", data=values, chunks=(10, 10), shards=(100, 100))
    arrays = dict(zarr.open_group(url, mode="r").arrays())
    assert sorted(arrays) == ["chunked", "sharded"]
    assert all(np.array_equal(array[30:170, 5], values[30:170, 5]) for array in arrays.values())
