"""What the dashboard's pages show of real jobs, in a real browser."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from browser import open_page
from processes import fetch
from product import ROOT, Weir

expect.set_options(timeout=30_000)

DASH = "\N{EN DASH}"
PAGES = ["Overview", "Cache", "Runtime", "Metrics"]
# Every epoch waits for a slow origin, since the data does not fit.
STARVED = ["--images=1800", "--epochs=3", "--latency=150ms", "--cache-memory=512KiB", "--block-size=64KiB"]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    with Weir(tmp_path_factory.mktemp("demo"), {}).start("demo", *STARVED) as running:
        running.wait_for("Ctrl-C")
        yield f"http://{running.address}/"


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def test_the_overview_gives_the_verdict_and_a_flag_to_copy(demo, chromium):
    with open_page(chromium, demo, permissions=["clipboard-read", "clipboard-write"]) as page:
        diagnosis = page.request.get(f"{demo}api/v1/diagnosis").json()
        best = next(one for one in diagnosis["findings"] if one["cause"] == "small_cache")
        expect(page.locator(".verdict")).to_have_text(diagnosis["verdict"].replace("`", ""))
        split = page.get_by_role("list", name="Where the time goes")
        expect(split.get_by_title(f"Cache too small {best['share']:.0%}")).to_be_visible()
        phases = page.get_by_role("list", name="Phases of the run").get_by_role("listitem")
        expect(phases).to_have_count(len(diagnosis["phases"]))

        finding = page.get_by_role("article", name=best["title"])
        expect(finding.get_by_role("listitem")).to_have_count(len(best["evidence"]))
        expect(finding).to_contain_text("s an epoch, not")
        finding.get_by_role("button", name="Copy").press("Enter")
        assert page.evaluate("navigator.clipboard.readText()") == best["change"]["flag"]

        expect(region(page, "Step time").locator(".key")).to_have_text(["computing", "waiting for data"])
        expect(region(page, "Throughput by source").locator(".key", has_text="origin")).to_be_visible()
        page.get_by_role("group", name="Hit ratio").press("ArrowRight")
        expect(page.locator(".readout")).to_contain_text("hits")


def test_the_cache_page_predicts_other_sizes_and_explains_misses(demo, chromium):
    with open_page(chromium, f"{demo}#cache") as page:
        expect(region(page, "Tiers")).to_contain_text("of 512 KiB")
        expect(region(page, "Misses by cause")).to_contain_text("Did not fit the cache")
        expect(region(page, "Mean latency")).to_contain_text(re.compile(r"\d ms"))
        expect(region(page, "Requests to the origin").locator(".key", has_text="ok")).to_be_visible()
        curve = page.get_by_role("group", name="Predicted hit ratio")
        expect(curve).to_contain_text("You are here: 512 KiB")
        curve.press("ArrowRight")
        expect(curve.locator(".readout")).to_have_text(re.compile(r"iB: [\d.]+% hits, .* missed"))


def test_the_runtime_page_shows_stages_ops_and_the_jobs_figures(demo, chromium):
    with open_page(chromium, f"{demo}#runtime") as page:
        expect(page.get_by_role("cell", name="MatMul", exact=True)).to_be_visible()
        expect(region(page, "Pipeline train").locator(".stage", has_text="batch")).to_be_visible()
        expect(region(page, "Executors and devices")).to_contain_text(re.compile("cpu", re.IGNORECASE))
        expect(region(page, "loss").locator(".latest")).to_have_text(re.compile(r"^\d(\.\d+)?$"))
        expect(page.get_by_role("group", name="test_accuracy").locator(".edge")).to_be_attached()


def amend(page, path, change):
    """Has the page see the real replies to `path` after `change`, for what the demo cannot stage."""
    body = page.request.get(page.url.split("#")[0] + f"api/v1/{path}").json()
    change(body)
    page.route(f"**/api/v1/{path}", lambda route: route.fulfill(json=body))


@pytest.mark.parametrize(
    ("cause", "marked"), [("slow_stage", "batchBottleneck$"), ("small_cache", "recordsBottleneck: storage$")]
)
def test_the_bottleneck_is_marked(demo, chromium, cause, marked):
    with open_page(chromium, f"{demo}#runtime") as page:
        stages = region(page, "Pipeline train").locator(".stage")
        position = int(stages.filter(has_text="batch").locator(".muted").inner_text())
        bottleneck = {"pipeline": "train", "position": position}
        waits = [{"cause": cause, "share": 0.5}]
        amend(page, "diagnosis", lambda body: body.update(state="slow", bottleneck=bottleneck, waits=waits))
        expect(stages.filter(has_text="Bottleneck")).to_have_text([re.compile(marked)])


def test_the_runtime_page_lists_the_peers_of_a_cluster(demo, chromium):
    def series(name, service, peer, value, **labels):
        return name, {"service": service, "peer": peer, **labels}, value

    task = "eager", "/job:<b>/task:0"
    metrics = [
        series("peer_up", *task, 1),
        series("requests_total", *task, 1200, method="Enqueue", outcome="ok"),
        series("requests_total", *task, 30, method="Enqueue", outcome="error"),
        series("requests_total", *task, 20, method="KeepAlive", outcome="timeout"),
        series("request_duration_seconds_sum", *task, 2.5, method="Enqueue"),
        series("bytes_total", *task, 2048, direction="sent"),
        series("bytes_total", *task, 3 << 20, direction="received"),
        series("retries_total", *task, 7),
        series("wait_seconds_total", *task, 1.5),
        series("peer_up", "worker", "host:10", 0),
        series("wait_seconds_total", "worker", "host:10", 0),
        series("wait_seconds_total", "worker", "host:9", 0),
    ]

    def add_peers(route):
        history = route.fetch().json()
        for name, labels, value in metrics:
            if f"weir_cluster_{name}" in route.request.url:
                values = [value] * len(history["times_ms"])
                history["series"].append({"name": f"weir_cluster_{name}", "labels": labels, "values": values})
        route.fulfill(json=history)

    with open_page(chromium, f"{demo}#runtime", viewport={"width": 360, "height": 800}) as page:
        expect(region(page, "Pipeline train")).to_be_visible()
        expect(region(page, "Cluster")).to_have_count(0)
        page.route("**/api/v1/history?*", add_peers)
        rows = region(page, "Cluster").locator("tbody tr")
        figures = ["1,250", "50", "7", "2 ms", "2 KiB", "3 MiB", "1.5 s"]
        expect(rows.nth(0).get_by_role("cell")).to_have_text([task[1], "Remote devices", "Up", *figures])
        idle = ["0", "0", "0", DASH, "0 B", "0 B", "0 s"]
        expect(rows.nth(1).get_by_role("cell")).to_have_text(["host:9", "Data worker", "Closed", *idle])
        expect(rows.nth(2).get_by_role("cell")).to_have_text(["host:10", "Data worker", "Down", *idle])
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        page.unroute_all(behavior="wait")


def test_a_second_cache_and_a_new_tier_are_shown(demo, chromium):
    def add(body):
        first = next(source for source in body["sources"] if source["kind"] == "cache")
        body["sources"].append(
            first | {"name": "a/b?", "remote": {"used_bytes": 2**29, "capacity_bytes": 2**30}}
        )

    with open_page(chromium, f"{demo}#cache") as page:
        amend(page, "snapshots", add)
        page.route("**/a%2Fb%3F/query?*", lambda route: route.fulfill(json={"files": [], "total": 0}))
        page.get_by_role("navigation", name="Caches").get_by_role("link", name="a/b?").click()
        expect(region(page, "Tiers")).to_contain_text("Remote512 MiB of 1 GiB (50%)")
        expect(page.get_by_text("You are here: 1 GiB")).to_be_visible()


def test_the_runtime_page_shows_a_models_signature_and_nodes(tmp_path, chromium):
    np.save(tmp_path / "ids.npy", np.array([0, 1], np.int32))
    args = [ROOT / "tests/cli/models/modern", f"--input=ids={tmp_path / 'ids.npy'}", "--repeat=10000000"]
    with (
        Weir(tmp_path, {}).start("run", *args) as running,
        open_page(chromium, f"http://{running.address}/#runtime") as page,
    ):
        expect(region(page, "Model")).to_contain_text("serving_default")
        expect(region(page, "Model").get_by_role("row", name="ids input int32").first).to_be_visible()
        expect(region(page, "Slowest nodes").get_by_role("row").nth(1)).to_contain_text(
            re.compile(r"\d [µm]?s")
        )


def test_a_link_to_a_metric_keeps_the_range_and_the_search(demo, chromium):
    with open_page(chromium, demo) as page:
        page.get_by_role("link", name="10 min").click()
        page.get_by_role("link", name="Metrics", exact=True).click()
        names = page.get_by_role("navigation", name="Metrics").get_by_role("link")
        expect(names).to_have_count(fetch(f"{demo}metrics").count(b"# TYPE"))
        page.get_by_role("searchbox").fill("weir_step_d")
        expect(names).to_have_count(1)
        names.press("Enter")
        expect(names).to_have_attribute("aria-current", "true")
        expect(names).to_be_focused()
        link = page.url

    with open_page(chromium, link) as page:
        expect(page.get_by_role("link", name="10 min")).to_have_attribute("aria-current", "true")
        expect(page.get_by_role("searchbox")).to_have_value("weir_step_d")
        chosen = region(page, "Chosen metric")
        expect(chosen.get_by_role("heading", level=2)).to_contain_text("weir_step_duration_seconds")
        expect(chosen.locator(".edge")).to_have_attribute("d", re.compile("^M"))
        counts = chosen.locator(".histogram .mapped").all_inner_texts()
        steps = re.search(rb"weir_step_duration_seconds_count (\d+)", fetch(f"{demo}metrics"))
        assert sum(map(int, counts)) == int(steps[1])


def test_every_page_fits_a_narrow_window_in_the_theme_that_was_chosen(demo, chromium):
    with open_page(chromium, demo, viewport={"width": 400, "height": 800}) as page:
        for _ in ("light", "dark"):
            page.get_by_role("button", name="Theme").click()
        for name in PAGES:
            page.goto(f"{demo}#{name.lower()}")
            page.reload()
            expect(page.locator(".edge").first).to_be_attached()
            expect(page.locator("html")).to_have_css("color-scheme", "dark")
            assert page.evaluate("document.documentElement.scrollWidth") == 400, name


def test_before_the_first_read_the_page_claims_nothing(tmp_path, chromium):
    with (
        Weir(tmp_path, {}).start("demo", "--images", 600, "--latency", "1h") as running,
        open_page(chromium, f"http://{running.address}/") as page,
    ):
        expect(region(page, "Hit ratio").locator(".figure")).to_have_text(DASH)
        expect(page.get_by_text("No reads in this time range.")).to_have_count(2)
        page.get_by_role("link", name="Cache").click()
        expect(page.get_by_text("The cache knows no file yet.")).to_be_visible()
        expect(page.get_by_text("Too little has been read to predict from.")).to_be_visible()
        page.get_by_role("link", name="Runtime").click()
        expect(page.get_by_text("No steps marked")).to_be_visible()
