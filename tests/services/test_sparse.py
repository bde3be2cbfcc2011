"""What real readers of a few bytes of a large file cost at MinIO."""

import io

import numpy as np
import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq

from processes import fetch, free_address

ROWS = 120_000


def total(address, name, label=""):
    lines = fetch(f"http://{address}/metrics").decode().splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith(name + "{") and label in line)


def test_one_narrow_column_of_a_parquet_file(weir, bucket):
    random, file = np.random.default_rng(0), io.BytesIO()
    labels = random.integers(0, 256, ROWS, dtype=np.uint8)
    images = pa.FixedSizeBinaryArray.from_buffers(
        pa.binary(224), ROWS, [None, pa.py_buffer(random.bytes(224 * ROWS))]
    )
    pq.write_table(pa.table({"image": images, "label": labels}), file, row_group_size=5000)
    bucket.put("table", file.getvalue())

    address = free_address()
    with weir.start("serve", f"data={bucket.url()}", "--s3-listen", address) as node:
        store = pyarrow.fs.S3FileSystem(
            endpoint_override=f"http://{address}", anonymous=True, region="us-east-1"
        )
        with pq.ParquetFile("data/table", filesystem=store) as table:
            assert np.array_equal(table.read(columns=["label"])["label"], labels)
        asked = total(node.address, "weir_read_bytes_total")
        requests = total(node.address, "weir_gateway_requests_total", '"get"')
        fetched = total(node.address, "weir_origin_bytes_total")
    assert asked < file.tell() / 50
    assert fetched <= 2 * asked + requests * (64 << 10)
