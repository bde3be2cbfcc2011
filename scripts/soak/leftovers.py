"""Checks that the node holds nothing for clients that have gone. Its size might not show that."""

import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress

import tensorweir
from soak.bucket import Bucket
from soak.files import LARGE, url_of
from soak.loans import BLOCK_BYTES, borrow_start, lent_bytes
from soak.node import MEMORY_BYTES
from tensorweir._client import connect

# The node cleans up in the background, through the origin's longest stall and the retries after it.
PATIENCE_SECONDS = 180
# It lends a quarter of its memory, with the bookkeeping of each block. So one block less is sure to fit.
LENDABLE_BYTES = MEMORY_BYTES // 4 - BLOCK_BYTES


def find_leftovers(bucket: Bucket) -> list[str]:
    checks: list[Callable[[], str | None]] = [_plans, _uploads, lambda: _parts(bucket), _loans]
    deadline = time.monotonic() + PATIENCE_SECONDS
    while (found := [text for check in checks if (text := check())]) and time.monotonic() < deadline:
        time.sleep(2)
    return found


def _plans() -> str | None:
    plans = tensorweir.status()["plans"]
    return f"plans are left: {plans}" if plans else None


def _uploads() -> str | None:
    sources = tensorweir.status()["snapshots"]["sources"]
    running = [each for source in sources for each in source.get("uploads", []) if not each["error"]]
    return f"uploads are left: {running}" if running else None


def _parts(bucket: Bucket) -> str | None:
    # An upload without parts may be one whose id never reached the node.
    left = [upload_id for upload_id, parts in bucket.uploads.copy().items() if parts]
    return f"the origin still has parts of the uploads {left}" if left else None


def _loans() -> str | None:
    """No metric counts loans, so this borrows all that it can."""
    lent = 0
    with ExitStack() as connections:
        for key in LARGE:
            connection = connections.enter_context(closing(connect()))
            with suppress(OSError):
                # A block that is still being fetched would come in several frames.
                tensorweir.read(url_of(key), 0, BLOCK_BYTES)
                lent += lent_bytes(borrow_start(connection, url_of(key)))
    return f"only {lent:,} bytes can still be borrowed" if lent < LENDABLE_BYTES else None
