"""Starts `weir predict`, and talks to it."""

import json
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.error import HTTPError
from urllib.request import Request

import grpc
import tensorflow as tf
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

from processes import fetch, free_address
from product import Running


@dataclass
class Server:
    running: Running
    rest: str
    grpc: str
    channel: grpc.Channel

    def call(self, path, body=None, headers=None):
        """The status and the JSON of a reply."""
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        try:
            return 200, json.loads(
                fetch(Request(f"http://{self.rest}/v1/models/{path}", data, headers or {}))
            )
        except HTTPError as error:
            return error.code, json.load(error)

    def ok(self, path, body=None):
        status, reply = self.call(path, body)
        assert status == 200, reply
        return reply

    @property
    def stub(self):
        return prediction_service_pb2_grpc.PredictionServiceStub(self.channel)

    def states(self, model):
        return {int(one["version"]): one for one in self.ok(model)["model_version_status"]}

    def signatures(self):
        """What the dashboard knows of the first model's newest version."""
        sources = json.loads(fetch(f"http://{self.running.address}/api/v1/snapshots"))["sources"]
        (source,) = [source for source in sources if source["kind"] == "serving"]
        return {one["name"]: one for one in source["served"][0]["versions"][0]["signatures"]}

    def metrics(self):
        return fetch(f"http://{self.running.address}/metrics").decode()


@contextmanager
def predict(weir, *args, **env):
    rest, address = free_address(), free_address()
    with (
        weir.start("predict", *args, "--rest-listen", rest, "--grpc-listen", address, **env) as running,
        grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel,
    ):
        yield Server(running, rest, address, channel)


def predict_request(model, signature="", **inputs):
    request = predict_pb2.PredictRequest()
    request.model_spec.name, request.model_spec.signature_name = model, signature
    for name, value in inputs.items():
        request.inputs[name].CopyFrom(tf.make_tensor_proto(value))
    return request


def save(folder, resources=None, **signatures):
    """Each signature is a function and the specs of its arguments."""
    root = tf.Module()
    root.resources = resources or {}
    functions = {
        name: tf.function(call).get_concrete_function(*specs) for name, (call, *specs) in signatures.items()
    }
    tf.saved_model.save(root, str(folder), signatures=functions)
    return folder


def floats(*shape, name="x"):
    return tf.TensorSpec(shape, tf.float32, name)
