"""`weir predict` answers TensorFlow Serving's REST and gRPC clients."""

import base64
import gzip
import json
import math
import os
import subprocess

import grpc
import pytest
import tensorflow as tf
from tensorflow_serving.apis import (
    classification_pb2,
    get_model_metadata_pb2,
    get_model_status_pb2,
    inference_pb2,
    model_service_pb2_grpc,
    regression_pb2,
)

from processes import eventually, find
from product import Weir
from serving import floats, predict, predict_request, save


def feature_x(inputs):
    spec = {"x": tf.io.FixedLenFeature([], tf.float32), "bias": tf.io.FixedLenFeature([], tf.int64, 0)}
    parsed = tf.io.parse_example(inputs, spec)
    return parsed["x"] + tf.cast(parsed["bias"], tf.float32)


def classify(inputs):
    x = feature_x(inputs)
    return {"classes": tf.tile([["low", "high"]], [tf.size(x), 1]), "scores": tf.stack([1 - x, x], 1)}


def endless(x):
    return {"y": tf.while_loop(lambda y: tf.reduce_all(y > 0), lambda y: [y + 0.0 * y], [x])[0]}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder, half = tmp_path_factory.mktemp("api") / "half", tf.Variable(0.5)
    examples = tf.TensorSpec([None], tf.string, "inputs")
    save(
        folder / "00000123",
        {"half": half},
        serving_default=(lambda x: {"y": x * half + 3}, floats(None)),
        mixed=(
            lambda tag, ids: {"same": tag, "same_bytes": tag, "twice": 2 * ids, "odd": ids % 2 == 1},
            tf.TensorSpec([None], tf.string, "tag"),
            tf.TensorSpec([None, 2], tf.int64, "ids"),
        ),
        length=(lambda text: {"length": tf.strings.length(text)}, tf.TensorSpec([None], tf.string, "text")),
        total=(lambda x: {"y": tf.reduce_sum(x)}, floats(None)),
        classify=(classify, examples),
        regress=(lambda inputs: {"outputs": 2 * feature_x(inputs)}, examples),
        tiled=(lambda x: {"y": tf.tile(x, [100_000])}, floats(None)),
        endless=(endless, floats(None)),
    )
    return folder


@pytest.fixture(scope="module")
def server(models):
    with predict(Weir(models.parent, {}), models, "--max-request-size=64KiB") as server:
        yield server


def test_rows_and_columns(server):
    assert server.ok("half:predict", {"instances": [1.0, 2, 5.0]}) == {"predictions": [3.5, 4.0, 5.5]}
    assert server.ok("half/versions/123:predict", {"instances": [{"x": 1}]}) == {"predictions": [3.5]}
    assert server.ok("half:predict", {"inputs": [2]}) == server.ok("half:predict", {"inputs": {"x": [2]}})
    assert server.ok("half:predict", {"inputs": [1, 2], "signature_name": "total"}) == {"outputs": 3.0}
    big, binary = 2**61 + 1, {"b64": "/wA="}
    rows = [{"tag": 'é"', "ids": [1, big]}, {"ids": [-2, 4], "tag": binary}]
    assert server.ok("half:predict", {"instances": rows, "signature_name": "mixed"})["predictions"] == [
        {"same": 'é"', "same_bytes": {"b64": "w6ki"}, "twice": [2, 2 * big], "odd": [True, True]},
        {"same": binary, "same_bytes": binary, "twice": [-4, 8], "odd": [False, False]},
    ]
    columns = {"signature_name": "mixed", "inputs": {"tag": ["a"], "ids": [[1, 2], [3, 4]]}}
    assert server.ok("half:predict", columns)["outputs"]["twice"] == [[2, 4], [6, 8]]


def test_bodies_as_clients_write_them(server):
    nan, infinity = server.ok("half:predict", {"instances": [math.nan, -math.inf]})["predictions"]
    assert math.isnan(nan)
    assert infinity == -math.inf
    for encode in [base64.b64encode, base64.urlsafe_b64encode, base64.encodebytes]:
        body = {"signature_name": "length", "instances": [{"b64": encode(bytes(range(256))).decode()}]}
        assert server.ok("half:predict", body) == {"predictions": [256]}
    plain = b'\xef\xbb\xbf{\r\n"instances": [2]}\r\n'
    assert server.ok("half:predict", plain) == {"predictions": [4.0]}
    zipped = server.call("half:predict", gzip.compress(plain), {"Content-Encoding": "gzip"})
    assert zipped == (200, {"predictions": [4.0]})


def test_classify_and_regress(server):
    examples = [{"x": 0.25}, {"x": [1.0]}]
    classes = server.ok("half:classify", {"signature_name": "classify", "examples": examples})
    assert classes == {"results": [[["low", 0.75], ["high", 0.25]], [["low", 0.0], ["high", 1.0]]]}
    body = {"signature_name": "regress", "examples": examples, "context": {"bias": 2}}
    assert server.ok("half:regress", body) == {"results": [4.5, 6.0]}


def test_status_and_metadata(server):
    status = {"version": "123", "state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
    assert server.ok("half") == server.ok("half/versions/123") == {"model_version_status": [status]}
    reply = server.ok("half/metadata")
    assert reply["model_spec"] == {"name": "half", "signature_name": "", "version": "123"}
    shape = {"dim": [{"size": "-1", "name": ""}, {"size": "2", "name": ""}], "unknown_rank": False}
    ids = reply["metadata"]["signature_def"]["signature_def"]["mixed"]["inputs"]["ids"]
    assert ids == {"dtype": "DT_INT64", "tensor_shape": shape, "name": "mixed_ids:0"}


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("half:predict", {"instances": ["a"]}, 400, "instance 0: input `x`"),
        ("half:predict", {"instances": [[1, 2]]}, 400, "input `x` must be float32 [?], not float32 [1, 2]"),
        ("half:predict", {"instances": [1, [2]]}, 400, "instance 1: input `x`"),
        ("half:predict", {"instances": [{"z": 1}]}, 400, "no input `z`"),
        ("half:predict", {"inputs": {"serving_default_x:0": [1]}}, 400, "no input"),
        ("half:predict", {"instances": []}, 400, "empty"),
        ("half:predict", {"instances": [1], "inputs": [1]}, 400, "either"),
        ("half:predict", b'{"instances": [1,', 400, "line 1"),
        ("half:predict", b'{"inputs":' + b"[" * 30000, 400, "recursion"),
        (
            "half:predict",
            {"signature_name": "mixed", "inputs": {"tag": ["a"]}},
            400,
            "input `ids` is missing",
        ),
        ("half:predict", {"signature_name": "mixed", "inputs": {"ids": [[1.5, 2]]}}, 400, "input `ids`"),
        ("half:predict", {"signature_name": "mixed", "inputs": {"ids": [[2**63, 2]]}}, 400, "cannot hold"),
        ("half:predict", {"signature_name": "total", "instances": [1]}, 400, "send `inputs`"),
        ("half:predict", {"signature_name": "none", "instances": [1]}, 400, "no signature `none`"),
        ("half:regress", {"examples": [{"x": 1.0}]}, 400, "must take one input of strings"),
        ("half:regress", {"signature_name": "regress", "examples": [{"x": "a"}]}, 400, "input `inputs`"),
        ("half:predict", {"instances": [1.25] * 20000}, 413, "--max-request-size"),
        ("half:predict", b'{"instances":[' + b"1," * 20000 + b"1]}", 413, "--max-request-size"),
        ("other:predict", {"instances": [1]}, 404, "Servable not found for request: Latest(other)"),
        ("half/versions/1:predict", {"instances": [1]}, 404, "Specific(half, 1)"),
        ("half:explain", {}, 400, "expected GET"),
    ],
    ids=range(21),
)
def test_a_bad_request_is_told_why(server, path, body, status, words):
    code, reply = server.call(path, body)
    assert (code, words in reply["error"]) == (status, True), reply


def test_the_stock_client_predicts(server):
    reply = server.stub.Predict(predict_request("half", x=[1.0, 5.0]), 10, compression=grpc.Compression.Gzip)
    assert list(reply.outputs["y"].float_val) == [3.5, 5.5]
    assert (reply.model_spec.version.value, reply.model_spec.signature_name) == (123, "serving_default")
    request = predict_request("half", "mixed", tag=[b"\xff"], ids=tf.constant([[1, 2]], tf.int64))
    request.output_filter.extend(["twice", "same"])
    outputs = {
        name: tf.make_ndarray(value).tolist() for name, value in server.stub.Predict(request).outputs.items()
    }
    assert outputs == {"twice": [[2, 4]], "same": [b"\xff"]}


def test_the_stock_client_classifies_and_regresses(server):
    def filled(request):
        request.input.example_list.examples.add().features.feature["x"].float_list.value.append(0.25)
        return request

    def spec(signature):
        return {"name": "half", "signature_name": signature}

    classes = server.stub.Classify(
        filled(classification_pb2.ClassificationRequest(model_spec=spec("classify")))
    )
    assert [(one.label, one.score) for one in classes.result.classifications[0].classes] == [
        ("low", 0.75),
        ("high", 0.25),
    ]
    values = server.stub.Regress(filled(regression_pb2.RegressionRequest(model_spec=spec("regress"))))
    assert [one.value for one in values.result.regressions] == [0.5]
    tasks = [
        {"model_spec": spec(name), "method_name": f"tensorflow/serving/{name}"}
        for name in ["classify", "regress"]
    ]
    first, second = server.stub.MultiInference(
        filled(inference_pb2.MultiInferenceRequest(tasks=tasks))
    ).results
    assert (first.classification_result, second.regression_result) == (classes.result, values.result)


def test_the_stock_client_gets_status_and_metadata(server):
    spec = {"name": "half"}
    request = get_model_metadata_pb2.GetModelMetadataRequest(
        model_spec=spec, metadata_field=["signature_def"]
    )
    signatures = get_model_metadata_pb2.SignatureDefMap()
    assert server.stub.GetModelMetadata(request).metadata["signature_def"].Unpack(signatures)
    assert signatures.signature_def["mixed"].inputs["ids"].dtype == tf.int64.as_datatype_enum
    stub = model_service_pb2_grpc.ModelServiceStub(server.channel)
    (status,) = stub.GetModelStatus(
        get_model_status_pb2.GetModelStatusRequest(model_spec=spec)
    ).model_version_status
    assert (status.version, status.state) == (123, status.AVAILABLE)


def test_the_stock_client_gets_grpcs_codes(server):
    # One value stands for all of these.
    huge = predict_request("half", x=[1.0])
    huge.inputs["x"].tensor_shape.dim[0].size = 1 << 28
    # The name of a tensor inside the model is no output.
    inner = predict_request("half", x=[1.0])
    inner.output_filter.append("serving_default_x:0")
    for request, code, words in [
        (predict_request("half", x=[1]), grpc.StatusCode.INVALID_ARGUMENT, "input `x` must be float32"),
        (huge, grpc.StatusCode.INVALID_ARGUMENT, "input `x`"),
        (inner, grpc.StatusCode.INVALID_ARGUMENT, "no output"),
        (predict_request("half", x=[1.0] * 20000), grpc.StatusCode.RESOURCE_EXHAUSTED, "--max-request-size"),
        (predict_request("other", x=[1.0]), grpc.StatusCode.NOT_FOUND, "Latest(other)"),
    ]:
        with pytest.raises(grpc.RpcError) as caught:
            server.stub.Predict(request)
        assert (caught.value.code(), words in caught.value.details()) == (code, True), caught.value


def test_a_small_request_cannot_stand_for_much_memory(server):
    def refusal(method, request):
        error = method.future(request, compression=grpc.Compression.Gzip).exception()
        assert "--max-request-size" in error.details()
        return error.code().name

    repeated = predict_request("half", "length", text=[b"a" * 1000])
    repeated.inputs["text"].tensor_shape.dim[0].size = 100
    surplus = predict_request("half", "length", text=[b""])
    surplus.inputs["text"].string_val.extend([b""] * 5000)
    empty = predict_request("half", x=tf.zeros([100_000, 0]))
    for request in [repeated, surplus, empty]:
        assert refusal(server.stub.Predict, request) == "INVALID_ARGUMENT"

    stub, many = server.stub, [{}] * 5000
    filtered = predict_request("half", x=[1.0])
    filtered.output_filter.extend(["y"] * 5000)
    for method, request in [
        (stub.Predict, filtered),
        (stub.Predict, predict_request("half", "length", text=[b"a" * 100_000])),
        (stub.Predict, predict_request("half", "tiled", x=[1.0] * 3)),
        (stub.MultiInference, inference_pb2.MultiInferenceRequest(tasks=many)),
        (
            stub.MultiInference,
            inference_pb2.MultiInferenceRequest(input={"example_list": {"examples": many}}),
        ),
        (
            stub.Regress,
            regression_pb2.RegressionRequest(input={"example_list_with_context": {"examples": many}}),
        ),
        (stub.GetModelMetadata, get_model_metadata_pb2.GetModelMetadataRequest(metadata_field=[""] * 5000)),
    ]:
        assert refusal(method, request) == "RESOURCE_EXHAUSTED"
    assert server.call("half:predict", {"signature_name": "tiled", "inputs": [1, 2, 3]})[0] == 413
    assert len(stub.Predict(predict_request("half", "tiled", x=[1.0])).outputs["y"].float_val) == 100_000


def test_a_request_that_ends_leaves_the_queue(models, tmp_path):
    def taken_and_queued():
        counts = server.signatures()["endless"]
        return counts["runs"], counts["queued"]

    stuck = predict_request("half", "endless", x=[1.0])
    with predict(Weir(tmp_path, {}), models, "--request-timeout=10m") as server:
        # More than there are runners.
        calls = [server.stub.Predict.future(stuck) for _ in range(os.cpu_count() + 2)]
        eventually(lambda: sum(taken_and_queued()) == len(calls), "busy runners")
        last = server.stub.Predict.future(stuck)
        eventually(lambda: sum(taken_and_queued()) == len(calls) + 1, "one more that waits")
        last.cancel()
        eventually(lambda: sum(taken_and_queued()) == len(calls), "its place in the queue")
        for call in calls:
            call.cancel()


def test_a_run_ends_at_its_deadline_and_a_full_queue_refuses(models, tmp_path):
    def outcomes(outcome):
        series = f'signature="endless",outcome="{outcome}"'
        return sum(int(line.split()[-1]) for line in server.metrics().splitlines() if series in line)

    stuck = predict_request("half", "endless", x=[1.0])
    with predict(Weir(tmp_path, {}), models, "--request-timeout=1s", "--max-queue=2") as server:
        # More than there are runners and places in the queue.
        calls = [server.stub.Predict.future(stuck) for _ in range(os.cpu_count() + 6)]
        assert {call.code() for call in calls} == {
            grpc.StatusCode.DEADLINE_EXCEEDED,
            grpc.StatusCode.UNAVAILABLE,
        }
        assert outcomes("timeout") + outcomes("overloaded") == len(calls)
        quick = {"signature_name": "endless", "instances": [0]}
        eventually(lambda: server.call("half:predict", quick)[0] == 200, "a runner that is free again")
        assert server.stub.Predict.future(stuck, 0.2).code() == grpc.StatusCode.DEADLINE_EXCEEDED
        eventually(lambda: outcomes("cancelled") == 1, "a cancelled request")


def test_it_has_the_dashboards_rules_of_access(server, models, tmp_path):
    body = {"instances": [2]}
    assert server.call("half:predict", body, {"Host": "rebound.example"})[0] == 403
    assert server.call("half:predict", body, {"Origin": "http://page.example"})[0] == 403
    weir = Weir(tmp_path, {})
    assert b"WEIR_TOKEN" in weir.run("predict", models, "--grpc-listen=0.0.0.0:0").stderr
    with predict(weir, models, WEIR_TOKEN="secret") as guarded:
        assert guarded.call("half")[0] == 401
        assert guarded.call("half:predict", body, {"Authorization": "Bearer secret"})[0] == 200
        request = predict_request("half", x=[2.0])
        assert guarded.stub.Predict.future(request).code() == grpc.StatusCode.UNAUTHENTICATED
        assert guarded.stub.Predict(request, metadata=[("authorization", "Bearer secret")]).outputs[
            "y"
        ].float_val == [4]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can be another user")
def test_another_user_is_refused(server):
    def curl(*args):
        command = [find("curl"), "--silent", "--include", "--noproxy", "*", *args]
        return subprocess.run(command, user="nobody", capture_output=True, text=True).stdout

    reply = curl(f"http://{server.rest}/v1/models/half")
    assert "only the user who started it" in json.loads(reply.splitlines()[-1])["error"]
    method = "tensorflow.serving.ModelService/GetModelStatus"
    assert "grpc-status: 7" in curl("--http2-prior-knowledge", "-XPOST", f"http://{server.grpc}/{method}")
