"""Mocks of Azure's and Google's token services, and a store whose every object is the token that read it.

Run it in a network namespace that has only loopback. It prints a line when it listens, and ends with stdin.
"""

import base64
import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

PORT = 19011


class Tokens(BaseHTTPRequestHandler):
    """A token is named for how it was asked for. Every other request for one is told to slow down."""

    is_busy = False

    def reply(self, text: str, status: int = 200, **headers: str) -> None:
        self.send_response(status)
        for name, value in (
            headers | {"Content-Length": str(len(text)), "Metadata-Flavor": "Google"}
        ).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else text.encode())

    def grant(self, *parts: str | None) -> None:
        name = "-".join(filter(None, parts))
        token = {"access_token": name, "expires_in": 3600, "token_type": "Bearer", "issued_token_type": "t"}
        self.reply(json.dumps(token | {"accessToken": name, "expireTime": "2100-01-01T00:00:00Z"}))

    def do_GET(self) -> None:
        url, bearer = urlsplit(self.path), self.headers.get("Authorization", "").removeprefix("Bearer ")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        fields = dict(parse_qsl(f"{url.query}&{body}"))
        if url.path.endswith("/who"):
            self.reply(bearer, 206, ETag='"1"', Content_Range=f"bytes 0-{len(bearer) - 1}/{len(bearer)}")
            return
        if url.path.endswith(":generateAccessToken"):
            self.grant("impersonated-by", bearer)
            return
        Tokens.is_busy = not Tokens.is_busy
        if Tokens.is_busy:
            self.reply("{}", 429)
        elif url.path.startswith("/none") or fields.get("client_secret") == "hush":
            self.reply('{"error": "hush"}', 400)
        else:
            proofs = [fields.get(name) for name in ["client_secret", "subject_token"]]
            proofs += [describe(fields.get("client_assertion"))]
            proofs += [self.headers.get(name) for name in ["X-Identity-Header", "Secret"]]
            self.grant(url.path.split("/")[1], fields.get("client_id") or fields.get("clientid"), *proofs)

    do_POST = do_HEAD = do_GET

    def log_message(self, *_: object) -> None:
        pass


def describe(assertion: str | None) -> str | None:
    """A signed one is given back whole, for the test to check, and any other as it is."""
    return assertion and (base64.b32encode(assertion.encode()).decode() if "." in assertion else assertion)


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", PORT), Tokens)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print("listening", flush=True)
    sys.stdin.read()
