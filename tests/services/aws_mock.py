"""Mocks of S3, STS, SSO and the metadata services, and botocore as their client.

Run it in a network namespace that has only loopback. Every S3 object tells who read it and where. Each line
on stdin is an environment in JSON, and is answered with what botocore reads under it, or with its error.
"""

import json
import os
import re
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

import botocore.config
import botocore.loaders
import botocore.session

PORTS = range(19001, 19006)
EXPIRY = "2100-01-01T00:00:00Z"
# Shared by the sessions, so that the descriptions of the services are parsed once.
LOADER = botocore.loaders.create_loader()


def credentials(name: str) -> dict[str, str]:
    return {"AccessKeyId": name, "SecretAccessKey": "hush", "Expiration": EXPIRY}


class Aws(BaseHTTPRequestHandler):
    def caller(self) -> str:
        key = re.search(r"Credential=(.*?)/", self.headers.get("Authorization", ""))
        token = self.headers.get("X-Amz-Security-Token", "session")
        return (key[1] if key else "nobody") + ("" if token == "session" else f"+{token}")

    def port(self) -> int:
        return int(self.connection.getsockname()[1])

    def reply(self, text: str, status: int = 200, **headers: str) -> None:
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(text))}).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else text.encode())

    def do_GET(self) -> None:
        if self.path == "/bucket/who":
            text = f"{self.caller()} at {self.port()}"
            if "Range" in self.headers:
                self.reply(text, 206, ETag='"1"', Content_Range=f"bytes 0-{len(text) - 1}/{len(text)}")
            else:
                self.reply(text, ETag='"1"')
        elif self.path.endswith("/security-credentials/"):
            self.reply("instance")
        elif self.path.endswith(("/instance", "/container")):
            name = self.path.rpartition("/")[2]
            self.reply(json.dumps(credentials(name) | {"Code": "Success", "Token": "session"}))
        elif self.path.startswith("/federation/credentials"):
            keys = {"accessKeyId": "sso", "secretAccessKey": "hush", "sessionToken": "session"}
            self.reply(json.dumps({"roleCredentials": keys | {"expiration": 4102444800000}}))
        else:
            self.reply("", 404)

    def do_HEAD(self) -> None:
        self.do_GET()

    def do_PUT(self) -> None:
        self.reply("metadata-token", x_aws_ec2_metadata_token_ttl_seconds="21600")

    def do_POST(self) -> None:
        """STS names a key for its role, for who asked, for the options, and for the port that was asked."""
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        action, role = form["Action"], form["RoleArn"].rpartition("/")[2]
        if role == "forbidden":
            self.reply("<ErrorResponse><Error><Code>AccessDenied</Code></Error></ErrorResponse>", 403)
            return
        if role == "down":
            self.reply("<ErrorResponse><Error><Code>ServiceUnavailable</Code></Error></ErrorResponse>", 503)
            return
        options = [
            form[name]
            for name in ["ExternalId", "DurationSeconds", "SerialNumber", "TokenCode"]
            if name in form
        ]
        name = "-".join(
            [role, "by", form.get("WebIdentityToken") or self.caller(), *options, str(self.port())]
        )
        fields = credentials(name) | {"SessionToken": "session"}
        keys = "".join(f"<{field}>{value}</{field}>" for field, value in fields.items())
        result = f"<{action}Result><Credentials>{keys}</Credentials></{action}Result>"
        self.reply(f"<{action}Response>{result}</{action}Response>")

    def log_message(self, *_: object) -> None:
        pass


def read_with_botocore() -> str:
    try:
        config = botocore.config.Config(retries={"total_max_attempts": 1})
        session = botocore.session.Session()
        session.register_component("data_loader", LOADER)
        client = session.create_client("s3", config=config)
        return str(client.get_object(Bucket="bucket", Key="who")["Body"].read().decode())
    except Exception as error:
        return f"error: {error!r}"


def main() -> None:
    for port in PORTS:
        threading.Thread(
            target=ThreadingHTTPServer(("127.0.0.1", port), Aws).serve_forever, daemon=True
        ).start()
    for line in sys.stdin:
        os.environ.clear()
        os.environ.update(json.loads(line))
        print(read_with_botocore(), flush=True)


if __name__ == "__main__":
    main()
