"""Every example of the README and the manual is run. Those that import PyTorch are run by tests/torch."""

import pytest

import manual
import manual_runner
from manual import COMMANDS_RUN_ELSEWHERE, LANGUAGES_RUN_ELSEWHERE, PAGES, Block
from product import ROOT


@pytest.fixture(scope="module")
def buckets(tmp_path_factory):
    return manual_runner.make_buckets(tmp_path_factory.mktemp("buckets"))


@pytest.mark.parametrize("page", [page for page in PAGES if manual.runnable(page)])
def test_the_examples_succeed(page, buckets, tmp_path):
    manual_runner.run([block for block in manual.runnable(page) if not block.needs_torch], buckets, tmp_path)


@pytest.mark.parametrize(
    ("language", "code", "reason"),
    [
        ("sh", "weir cat s3://data/missing | wc -c\ntrue\n", "s3://data/missing"),
        ("python", "tensorweir.status()\n", "NameError"),
        ("toml", "cache-memroy = '1GiB'\n", "cache-memroy"),
    ],
    ids=["sh", "python", "toml"],
)
def test_a_wrong_example_fails(language, code, reason, buckets, tmp_path):
    with pytest.raises(AssertionError, match=f"(?s){reason}.*The example at page.md:7 failed"):
        manual_runner.run([Block("page.md", 7, language, code)], buckets, tmp_path)


def test_every_block_has_something_that_runs_it():
    forgotten = [
        f"{block} ({block.language or 'no language'})"
        for page in PAGES
        for block in manual.blocks(page)
        if block.language not in ("sh", "python", "toml", "text", *LANGUAGES_RUN_ELSEWHERE)
    ]
    assert not forgotten, "nothing runs these; output belongs in a `text` block"


def test_the_commands_that_are_left_out_are_exactly_those_listed():
    left_out = {line for page in PAGES for block in manual.blocks(page) for line in block.slow_commands()}
    assert left_out == set(COMMANDS_RUN_ELSEWHERE)


def test_what_runs_the_rest_exists():
    runners = LANGUAGES_RUN_ELSEWHERE | COMMANDS_RUN_ELSEWHERE
    paths = {*runners.values(), "tests/torch/test_manual.py"}
    assert not [path for path in paths if not (ROOT / path).is_file()]
