"""The rival: TensorFlow behind Python's own HTTP server. python_server.py MODEL HOST:PORT"""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import tensorflow as tf

MODEL = tf.saved_model.load(sys.argv[1])
SIGNATURE = MODEL.signatures["serving_default"]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    # Without these, each reply would wait for a delayed acknowledgement.
    disable_nagle_algorithm = True
    wbufsize = -1

    def do_GET(self) -> None:
        self.reply({})

    def do_POST(self) -> None:
        instances = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["instances"]
        self.reply({"predictions": SIGNATURE(x=tf.constant(instances, tf.float32))["y"].numpy().tolist()})

    def reply(self, value: object) -> None:
        body = json.dumps(value).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128


host, port = sys.argv[2].split(":")
Server((host, int(port)), Handler).serve_forever()
