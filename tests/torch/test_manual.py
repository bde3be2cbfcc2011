"""Each page that has an example with PyTorch, as a whole. tests/services/test_examples.py runs the others."""

import pytest

import manual
import manual_runner

PAGES = [page for page in manual.PAGES if any(block.needs_torch for block in manual.runnable(page))]


@pytest.fixture(scope="module")
def buckets(tmp_path_factory):
    return manual_runner.make_buckets(tmp_path_factory.mktemp("buckets"))


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_succeed(page, buckets, tmp_path):
    manual_runner.run(manual.runnable(page), buckets, tmp_path)
