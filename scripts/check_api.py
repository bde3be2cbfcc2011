"""Fails if something that a release's manual shows, as listed in api/*.txt, is gone. Additions always pass.

Run it through `scripts/check api`, which first builds the binary, and the Rust half of api/.
"""

import functools
import json
import os
import re
import subprocess
import sys
import tempfile
import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
WEIR = ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "debug/weir"


def promised(name: str) -> list[str]:
    """The entries of a list. An indented line continues the one before it."""
    text = (ROOT / f"api/{name}.txt").read_text().replace("\n    ", " ")
    return [line for line in text.splitlines() if line and not line.startswith("#")]


@functools.cache
def flags_of(command: str) -> set[str]:
    """The flags in a command's help, without those that a description only mentions, and their variables."""
    text = subprocess.run([WEIR, *command.split(), "-h"], env={}, capture_output=True, text=True).stdout
    entries = re.findall(r"^(?:  (-\w), |      )(--[\w-]+)", text, re.M)
    return {flag for entry in entries for flag in entry} | set(re.findall(r"\[env:\s+(\w+)", text))


def missing_flags() -> Iterator[str]:
    for entry in promised("cli"):
        commands, _, listed = entry.partition(": ")
        flags = listed.replace("!", "").split()
        with_variable = [flag for flag in listed.split() if flag.startswith("--") and not flag.endswith("!")]
        variables = ["WEIR_" + flag[2:].upper().replace("-", "_") for flag in with_variable]
        for command in commands.split(", "):
            yield from (
                f"weir {command} {name}" for name in flags + variables if name not in flags_of(command)
            )


@contextmanager
def dashboard() -> Iterator[str]:
    """The address of a `weir serve` of `s3://data`, which no promised request reads."""
    with tempfile.TemporaryDirectory() as folder:
        command = [str(WEIR), "serve", "s3://data", "--listen=127.0.0.1:0", "--s3-listen=127.0.0.1:0"]
        command.append("--anonymous")
        env = {"HOME": folder, "XDG_RUNTIME_DIR": folder, "AWS_ENDPOINT_URL_S3": "http://127.0.0.1:1"}
        pipe, both = subprocess.PIPE, subprocess.STDOUT
        with subprocess.Popen(command, env=env, stdout=pipe, stderr=both, text=True) as node:
            try:
                lines = (line for line in node.stdout or [] if "Dashboard: " in line)
                yield re.findall(r"http://[\d.:]+", next(lines))[0]
            finally:
                node.kill()


def fields(value: object) -> Iterator[str]:
    """The paths in a JSON value, such as `sources.memory.used_bytes`. The items of a list share its path."""
    if isinstance(value, list):
        for item in value:
            yield from fields(item)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield key
            yield from (f"{key}.{path}" for path in fields(item))


def missing_routes() -> Iterator[str]:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with dashboard() as address:
        for entry in promised("routes"):
            route, _, names = entry.partition(": ")
            method, path, *body = route.split(" ", 2)
            data, headers = "".join(body).encode() or None, {"Content-Type": "application/json"}
            try:
                reply = opener.open(
                    urllib.request.Request(address + path, data, headers, method=method)
                ).read()
            except urllib.error.HTTPError as error:
                yield f"{route}, which gives {error.code}"
                continue
            present = set(fields(json.loads(reply))) if names else set()
            yield from (f"{name} in {route}" for name in names.split() if name not in present)


def missing_metrics() -> Iterator[str]:
    """Judged by today's manual, which tests/cli/metrics.rs holds to what is exported. Labels may be added."""
    rows = re.findall(r"^\| `(\w+)` \| (\w+) \|(.*?)\|", (ROOT / "docs/metrics.md").read_text(), re.M)
    labels = {(kind, name): set(re.findall("`(.*?)`", cell)) for name, kind, cell in rows}
    for entry in promised("metrics"):
        kind, name, *old_labels = re.findall(r"\w+", entry)
        if (kind, name) not in labels or not labels[kind, name].issuperset(old_labels):
            yield entry


def missing_python() -> Iterator[str]:
    for call in promised("python"):
        name, _, arguments = call.partition("(")
        # Binding checks the arguments without making the call.
        source = (
            f"import inspect, tensorweir; loader = []; inspect.signature(tensorweir.{name}).bind({arguments}"
        )
        if subprocess.run([sys.executable, "-B", "-c", source], cwd=ROOT / "python").returncode:
            yield f"tensorweir.{call}"


def missing_c() -> Iterator[str]:
    """The manual refers to the header for the functions. Comments and the names of parameters may change."""

    def declarations(code: str) -> list[str]:
        code = re.sub(r"/\*.*?\*/|^#.*?$", "", code, flags=re.S | re.M).replace('extern "C" {', "")
        return [re.sub(r" [a-z]\w*(?=[,)])", "", " ".join(text.split())) for text in code.split(";")[:-1]]

    present = declarations((ROOT / "monitoring/c/include/tensorweir_monitoring.h").read_text())
    yield from (entry for entry in declarations("\n".join(promised("c"))) if entry not in present)


def main() -> int:
    missing = [*missing_flags(), *missing_routes(), *missing_metrics(), *missing_python(), *missing_c()]
    for entry in missing:
        print(f"Released, but gone or changed: {entry}")
    if missing:
        print("Restore these, or break them as docs/compatibility.md describes.")
    return int(bool(missing))


if __name__ == "__main__":
    sys.exit(main())
