"""A TCP relay to a loopback server, which counts its replies and can slow them or hold them back."""

import math
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer

CHUNK_BYTES = 64 << 10


class Relay(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 512

    def __init__(self, port: int) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.target = ("127.0.0.1", port)
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self.replied_bytes = 0
        self.on_request: Callable[[bytes], object] = lambda chunk: None
        self.bytes_per_second = math.inf  # Of all connections together.
        self._limit = math.inf
        self._turn = threading.Condition()

    def hold_after(self, more_bytes: float) -> None:
        with self._turn:
            self._limit = self.replied_bytes + more_bytes
            self._turn.notify_all()

    def release(self) -> None:
        self.hold_after(math.inf)

    def is_holding(self) -> bool:
        return self.replied_bytes >= self._limit

    def admit(self, size: int) -> None:
        with self._turn:
            self._turn.wait_for(lambda: not self.is_holding())
            self.replied_bytes += size
            if pause := size / self.bytes_per_second:
                time.sleep(pause)


class _Handler(BaseRequestHandler):
    server: Relay

    def handle(self) -> None:
        with suppress(OSError), socket.create_connection(self.server.target) as upstream:
            threading.Thread(target=self._pump, args=(self.request, upstream), daemon=True).start()
            self._pump(upstream, self.request)

    def _pump(self, source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while chunk := source.recv(CHUNK_BYTES):
                if sink is self.request:
                    self.server.admit(len(chunk))
                else:
                    self.server.on_request(chunk)
                sink.sendall(chunk)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)


@contextmanager
def run_relay(port: int) -> Iterator[Relay]:
    with Relay(port) as relay:
        threading.Thread(target=relay.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield relay
        finally:
            relay.release()
            relay.shutdown()
