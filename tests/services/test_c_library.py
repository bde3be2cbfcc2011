"""A C program uses the whole C library, under LeakSanitizer, while a real Prometheus scrapes it."""

import json
import os
import re
import signal
import struct
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request

import pytest

from processes import PATIENCE_SECONDS, eventually, fetch, find
from servers import run_prometheus

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "monitoring/c"
BUILT = Path(os.environ.get("WEIR", ROOT / "target/debug/weir")).resolve().parent
SHARED, STATIC = BUILT / "libtensorweir_monitoring_c.so", BUILT / "libtensorweir_monitoring_c.a"
C, CPP = ["gcc", "-std=c99"], ["g++", "-std=c++11", "-xc++"]
AWKWARD = json.dumps('a "quoted\\" \n café')
# After `main`, a pointer on the stack or in a register is a stale copy, and would hide a leak. Whether one
# survives depends on the CPU, whose saved vector registers move the frames that overwrite it.
LEAK_CHECK = {"LSAN_OPTIONS": "use_stacks=0:use_registers=0"}

WRITTEN = {
    "c_counter0_total": 6,
    f"c_counter1_total{{a={AWKWARD}}}": 7,
    r"c_counter1_total{a=`\xfe`}": 8,
    r"c_counter1_total{a=`\xff`}": 9,
    "c_counter1_total{a='threads'}": 2000,
    "c_counter2_total{a='xy',b='z'}": 10,
    "c_counter2_total{a='x',b='yz'}": 11,
    "c_int0": -5,
    "c_int1{a='x'}": -(2**63),
    "c_int2{a='x',b='y'}": 12,
    "c_bool0": 1,
    "c_bool1{a='x'}": 0,
    "c_bool2{a='x',b='y'}": 1,
    f"c_string0{{value={AWKWARD}}}": 1,
    r"c_string1{a='w',value=`raw\xff\xc3`}": 1,
    "c_string2{a='w',b='x',value='two'}": 1,
    "c_string3{a='w',b='x',c='y',value='three'}": 1,
    "c_string4{a='w',b='x',c='y',d='z',value='four'}": 1,
    "c_sampler0_bucket{le=~'1|1.0'}": 1,
    "c_sampler0_count": 2,
    "c_sampler0_sum": 6,
    "c_sampler1_count{a='x'}": 1,
    "c_sampler1_sum{a='x'}": 0,
    "c_sampler2_sum{a='x',b='y'}": 1.5,
    "absent(c_taken)": 1,
    "count(process_open_fds)": 1,
}


def build(folder, compiler, library):
    program = folder / "every_function"
    flags = ["-Wall", "-Wextra", "-Werror", "-pedantic", "-fsanitize=leak", f"-I{PACKAGE / 'include'}"]
    inputs = [PACKAGE / "tests/every_function.c", "-xnone", library, "-pthread", "-ldl", "-lm"]
    subprocess.run([find(compiler[0]), *compiler[1:], *flags, *inputs, "-o", program], check=True)
    return program


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    return build(tmp_path_factory.mktemp("shared"), C, SHARED)


@pytest.fixture(scope="module")
def static(tmp_path_factory):
    return build(tmp_path_factory.mktemp("static"), C, STATIC)


@contextmanager
def running(program):
    """Yields the process and the words that it printed. A failed check or a leak fails the test."""
    with subprocess.Popen(
        [program], stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=LEAK_CHECK
    ) as process:
        try:
            yield process, process.stdout.readline().decode().split()
            process.stdin.close()
            assert process.wait(PATIENCE_SECONDS) == 0
        finally:
            process.kill()


def symbols(*arguments):
    listing = subprocess.check_output([find("nm"), "--just-symbols", *arguments], text=True)
    return set(re.findall(r"^(?:TFE|TF|TW)_\w+", listing, re.MULTILINE))


def test_header_libraries_program_and_tensorflow_agree(shared):
    header = (PACKAGE / "include/tensorweir_monitoring.h").read_text()
    declared = {}
    for result, name, parameters in re.findall(r"^(\w[\w *]*) (T\w+)\(([^)]*)\);", header, re.MULTILINE):
        types = [re.sub(r" \w+$", "", parameter.strip()) for parameter in parameters.split(",")]
        declared[name] = f"{result} {name}({', '.join(types)})"
    # TensorFlow has one function return `const void`, a qualifier that means nothing and draws a warning.
    listed = (PACKAGE / "tests/tensorflow_signatures.txt").read_text().replace("const void ", "void ")
    theirs = {line for line in listed.splitlines() if not line.startswith("#")}

    assert {signature for name, signature in declared.items() if not name.startswith("TW_")} == theirs
    assert symbols("--dynamic", "--defined-only", SHARED) == set(declared)
    assert symbols("--dynamic", "--undefined-only", shared) == set(declared)


@pytest.mark.parametrize("linkage", ["shared", "static"])
def test_prometheus_returns_what_c_wrote_and_nothing_leaks(linkage, request, tmp_path):
    with (
        running(request.getfixturevalue(linkage)) as (_, (_, port, _)),
        run_prometheus(tmp_path, f"127.0.0.1:{port}", token="sesame") as prometheus,
    ):
        eventually(lambda: prometheus.query("min_over_time(c_counter0_total[1m] offset 500ms)"), "a scrape")
        scraped = {query: prometheus.query(query) for query in WRITTEN}
    assert scraped == {query: [value] for query, value in WRITTEN.items()}


@pytest.mark.parametrize("linkage", ["shared", "static"])
def test_the_leak_checker_finds_an_undeleted_metric(linkage, request):
    command = [request.getfixturevalue(linkage), "leak"]
    result = subprocess.run(command, capture_output=True, text=True, env=LEAK_CHECK, timeout=PATIENCE_SECONDS)
    assert result.returncode != 0
    assert "detected memory leaks" in result.stderr


def test_cpp_reads_a_histogram_proto(tmp_path):
    # min, max, num, sum and sum_squares; then the packed limits and counts.
    expected = b"".join(struct.pack("<Bd", n << 3 | 1, v) for n, v in enumerate([1, 5, 2, 6, 26], 1))
    expected += struct.pack("<BB3dBB3d", 6 << 3 | 2, 24, 1, 2, sys.float_info.max, 7 << 3 | 2, 24, 1, 0, 1)
    with running(build(tmp_path, CPP, SHARED)) as (_, (_, _, proto)):
        assert proto == expected.hex()


def test_listeners_check_host_and_token(shared):
    def status(port, **headers):
        try:
            assert b"c_counter0_total 6\n" in fetch(
                Request(f"http://127.0.0.1:{port}/metrics", None, headers)
            )
        except HTTPError as error:
            return error.code
        return 200

    with running(shared) as (_, (plain, guarded, _)):
        assert status(plain) == 200
        assert status(plain, Host="other.test") == 403
        assert status(guarded) == status(guarded, Authorization="Bearer sesam") == 401
        assert status(guarded, Authorization="Bearer sesame", Host="other.test") == 200
        assert status(guarded, Authorization="Bearer sesame", Host="third.test") == 403


def test_only_the_listeners_threads_block_sigpipe(shared):
    def blocks(task):
        mask = re.search(r"SigBlk:\s*(\w+)", (task / "status").read_text())[1]
        return bool(int(mask, 16) >> (signal.SIGPIPE - 1) & 1)

    with running(shared) as (process, _):
        tasks = Path(f"/proc/{process.pid}/task").iterdir()
        masks = {((task / "comm").read_text().strip(), blocks(task)) for task in tasks}
    assert masks == {("every_function", False), ("weir-http", True)}
