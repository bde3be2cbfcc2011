"""Real trouble sets off the alerts of deploy/rules.yml in a real Prometheus."""

import itertools
import time
from contextlib import contextmanager, suppress
from urllib.error import HTTPError

import pytest
import yaml

from mocks import ranged, run_mock
from processes import eventually, fetch, free_address
from product import ROOT
from servers import run_prometheus


@contextmanager
def watched(weir, answer, folder):
    """A node in front of an origin, and a function that reads a new file and gives the alerts that fire."""
    # The rules are the shipped ones, but for the minutes that they wait before they fire.
    rules = yaml.safe_load((ROOT / "deploy/rules.yml").read_text())
    for rule in (rule for group in rules["groups"] for rule in group["rules"]):
        rule.pop("for", None)
    (folder / "rules.yml").write_text(yaml.safe_dump(rules))
    endpoint, names = free_address(), itertools.count()
    with (
        run_mock(answer) as (origin, _),
        weir.start("serve", f"data={origin}/", "--s3-listen", endpoint) as node,
        run_prometheus(folder, node.address, rules=folder / "rules.yml") as prometheus,
    ):

        def firing():
            if node.process.poll() is None:
                with suppress(HTTPError):
                    fetch(f"http://{endpoint}/data/{next(names)}")
            return {alert["labels"]["alertname"] for alert in prometheus.api("alerts")["alerts"]}

        yield node, prometheus, firing


def healthy(asked):
    return ranged(asked, b"hello", {"ETag": '"1"'})


def slow(asked):
    time.sleep(2.5)
    return healthy(asked)


def test_a_killed_node(weir, tmp_path):
    with watched(weir, healthy, tmp_path) as (node, prometheus, firing):
        eventually(lambda: firing() or prometheus.query("cache:weir_origin_requests:rate5m > 0"), "reads")
        assert firing() == set()
        node.process.kill()
        node.process.wait()
        assert eventually(firing, "an alert") == {"WeirDown"}


@pytest.mark.parametrize(
    ("answer", "alerts"),
    [
        (slow, {"WeirOriginSlow"}),
        (lambda _: (404, {}, b""), {"WeirOriginFindsNothing"}),
        (lambda _: (403, {}, b""), {"WeirOriginFailing"}),
    ],
    ids=["slow", "empty", "refusing"],
)
def test_an_origin_in_trouble(weir, tmp_path, answer, alerts):
    with watched(weir, answer, tmp_path) as (_, _, firing):
        assert eventually(firing, "an alert") == alerts
