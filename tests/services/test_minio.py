"""`weir` in front of a real S3 server."""

import io
import json
import random
import socket

import pytest

MIB = 1 << 20


def lines(output):
    return output.decode().splitlines()


def test_cat_reads_any_range_of_a_multipart_object(weir, bucket):
    data = random.Random(0).randbytes(9 * MIB + 3)
    bucket.client.upload_fileobj(io.BytesIO(data), bucket.name, "large")
    url = bucket.url("large")
    assert weir.output("cat", url) == data
    assert weir.output("cat", url, "--cache-memory", "1MiB", "--block-size", "64KiB") == data
    for offset, length in [
        (MIB - 1, 2),
        (5 * MIB, 3 * MIB),
        (len(data) - 1, 9),
        (len(data), 1),
        (99 * MIB, 1),
    ]:
        assert weir.output("cat", url, "--offset", offset, "--length", length) == data[offset:][:length]
    assert weir.output("cat", bucket.put("empty", b"")) == b""


def test_ls_lists_folders_and_globs(weir, bucket):
    for key in ["set/train-1", "set/train-0", "set/test-0", "set/old/train-2"]:
        bucket.put(key, b"x")
    for args, keys in [
        (["set/train-*"], ["set/train-0", "set/train-1"]),
        (["set/*/train-?"], ["set/old/train-2"]),
        (["set"], ["set/old/", "set/test-0", "set/train-0", "set/train-1"]),
        (["set/", "-r"], ["set/old/train-2", "set/test-0", "set/train-0", "set/train-1"]),
        ([""], ["set/"]),
    ]:
        assert lines(weir.output("ls", bucket.url(args[0]), *args[1:])) == [bucket.url(key) for key in keys]


def test_odd_keys_are_taken_as_typed(weir, bucket):
    keys = ["a b", "a+b", "a%20b", "100%", "a#b", "a?b", "a&b=c", "[ab]", "a", "<a>", "données-数据"]
    urls = [bucket.put(f"odd/{key}", key.encode()) for key in keys]
    assert [weir.output("cat", url).decode() for url in urls] == keys
    assert lines(weir.output("ls", bucket.url("odd/"))) == sorted(urls)
    assert lines(weir.output("ls", bucket.url("odd/[ab]"))) == [bucket.url("odd/[ab]")]


def test_scan_downloads_each_byte_once(weir, bucket, shards):
    epochs = map(json.loads, lines(weir.output("scan", bucket.url("digits/train-*"), "--epochs=3", "--json")))
    found = [
        (epoch["records"], epoch["features"]["label"]["mean"], epoch["origin_bytes"]) for epoch in epochs
    ]
    assert found == [(6000, 4.5, sum(path.stat().st_size for path in shards)), (6000, 4.5, 0), (6000, 4.5, 0)]


@pytest.mark.parametrize(("command", "key"), [("cat", "missing"), ("ls", "missing"), ("scan", "none-*")])
def test_what_is_missing_is_named(weir, bucket, command, key):
    assert bucket.url(key) in weir.failure(command, bucket.url(key))


@pytest.mark.parametrize("command", ["cat", "ls"])
def test_refused_credentials_are_named_but_not_shown(weir, bucket, command):
    url = bucket.put("private", b"x")
    message = weir.failure(command, url, AWS_SECRET_ACCESS_KEY="the-wrong-secret")
    assert url in message
    assert "denied" in message.lower()
    assert "the-wrong-secret" not in message


def test_anonymous_reads_only_what_is_public(weir, bucket):
    public, private = bucket.put("public", b"open"), bucket.put("private", b"x")
    resource = f"arn:aws:s3:::{bucket.name}/public"
    rule = {"Effect": "Allow", "Principal": "*", "Action": "s3:GetObject", "Resource": resource}
    policy = json.dumps({"Version": "2012-10-17", "Statement": [rule]})
    bucket.client.put_bucket_policy(Bucket=bucket.name, Policy=policy)
    assert weir.output("cat", public, "--anonymous") == b"open"
    assert private in weir.failure("cat", private, "--anonymous")


def test_a_dead_endpoint_is_named(weir):
    with socket.socket() as silent:  # Bound, so that nothing else takes the port, but not listening.
        silent.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{silent.getsockname()[1]}"
        message = weir.failure("cat", "s3://bucket/key", AWS_ENDPOINT_URL=endpoint)
    assert "s3://bucket/key" in message
    assert "refused" in message.lower()
