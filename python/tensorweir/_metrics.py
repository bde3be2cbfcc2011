"""Counters, gauges and samplers of a job's own, which its node exports to Prometheus."""

from __future__ import annotations

import math
import re
import time
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import SupportsFloat

from . import _metric_sender
from ._metric_sender import Definition, Series

# As in `monitoring/src/reported.rs`, so that a mistake is raised where it is made and not logged later.
_MAX_TEXT_BYTES = 256
_MAX_LABELS = 14
_MAX_LIMITS = 256
_RESERVED_PREFIXES = ("weir_", "process_")
# The first two are added here, and the others by Prometheus and the export of a sampler.
_RESERVED_LABELS = ("job_name", "rank", "job", "instance", "le")
_LABEL = re.compile(r"(?!__)[A-Za-z_][A-Za-z0-9_]*")

# From a millisecond to a minute.
_DEFAULT_BUCKETS = tuple(0.001 * 2**power for power in range(17))


class _Metric:
    """It holds no values, so it can be copied and pickled, as a dataset's attribute is for the workers."""

    def __init__(
        self, kind: str, name: str, help: str, labels: Sequence[str], limits: tuple[float, ...] = ()
    ) -> None:
        labels = (labels,) if isinstance(labels, str) else tuple(labels)
        exported = "_".join(re.findall(r"[A-Za-z0-9_]+", name))
        if not (exported and name.isascii() and name.isprintable()):
            raise ValueError(f"the name {name!r} must be printable ASCII, with a letter or digit")
        if f"{exported}_".startswith(_RESERVED_PREFIXES):
            raise ValueError(f"the name {name!r} starts with weir_ or process_, which are reserved")
        for label in labels:
            if not _LABEL.fullmatch(label) or label in _RESERVED_LABELS or labels.count(label) > 1:
                raise ValueError(f"{label!r} is no name for a label, is reserved, or is given twice")
        if len(labels) > _MAX_LABELS or any(
            len(text.encode()) > _MAX_TEXT_BYTES for text in (name, help, *labels)
        ):
            raise ValueError(f"a metric may have {_MAX_LABELS} labels, and texts of {_MAX_TEXT_BYTES} bytes")
        self._definition = Definition(kind, name, help, labels, limits)

    def _series(self, labels: dict[str, object]) -> Series:
        names = self._definition.labels
        if len(labels) != len(names) or not all(name in labels for name in names):
            raise ValueError(f"{self._definition.name} has the labels {list(names)}, not {list(labels)}")
        return _metric_sender.series(self._definition, tuple(str(labels[name]) for name in names))


class Counter(_Metric):
    """A count that only rises. It is exported with `_total` at the end of its name."""

    def __init__(self, name: str, help: str = "", labels: Sequence[str] = ()) -> None:
        super().__init__("counter", name, help, labels)

    def increment(self, amount: SupportsFloat = 1, /, **labels: object) -> None:
        """Adds `amount` to the series with these label values."""
        amount = float(amount)
        if not 0 <= amount < math.inf:
            raise ValueError(f"a counter only rises, so it cannot add {amount}")
        self._series(labels).add(amount)


class Gauge(_Metric):
    """A value that is set. Of the processes of one rank, the last to set it wins."""

    def __init__(self, name: str, help: str = "", labels: Sequence[str] = ()) -> None:
        super().__init__("gauge", name, help, labels)

    def set(self, value: SupportsFloat, /, **labels: object) -> None:
        """Sets the series with these label values. A value that is not finite is exported as NaN."""
        value = float(value)
        self._series(labels).set(value)


class Sampler(_Metric):
    """A histogram. `buckets` are upper limits, by default seconds from 0.001 to 65."""

    def __init__(
        self,
        name: str,
        help: str = "",
        labels: Sequence[str] = (),
        buckets: Iterable[float] = _DEFAULT_BUCKETS,
    ) -> None:
        # Every histogram ends with a bucket up to infinity, which other libraries have their users list.
        limits = tuple(float(limit) for limit in buckets if limit != math.inf)
        is_rising = all(map(math.isfinite, limits)) and list(limits) == sorted(set(limits))
        if not (is_rising and 1 <= len(limits) <= _MAX_LIMITS):
            raise ValueError(f"buckets must be from 1 to {_MAX_LIMITS} finite numbers that rise")
        super().__init__("sampler", name, help, labels, limits)

    def add(self, sample: SupportsFloat, /, **labels: object) -> None:
        """Counts `sample` in the first bucket whose limit is at least as large. NaN goes in the last."""
        sample, limits = float(sample), self._definition.limits
        bucket = len(limits) if math.isnan(sample) else bisect_left(limits, sample)
        self._series(labels).add(sample if math.isfinite(sample) else 0.0, bucket)

    @contextmanager
    def timer(self, /, **labels: object) -> Iterator[None]:
        """Adds the seconds that a `with` block takes."""
        start = time.perf_counter()
        try:
            yield
        finally:
            self.add(time.perf_counter() - start, **labels)
