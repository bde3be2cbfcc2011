"""The dashboard's buttons, token, awkward names, reports and lost connections, in a real browser."""

import re
import signal
from contextlib import contextmanager
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from browser import open_page
from processes import eventually, fetch, free_address, serve
from product import BINARY

expect.set_options(timeout=30_000)

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)<!--"
AWKWARD = [MARKUP, "\"'&amp; `x` $& %41 #a+b", "\N{RIGHT-TO-LEFT OVERRIDE}مرحبا שלום", "long" * 55]


@pytest.fixture
def gateway(weir, bucket):
    """Starts `weir serve`, and gives its process and the addresses of its dashboard and of its bucket."""
    address = free_address()

    @contextmanager
    def start(*flags, **env):
        s3, url = free_address(), f"http://{address}/"
        command = [BINARY, "serve", f"data={bucket.url()}", "--listen", address, "--s3-listen", s3, *flags]
        with serve(
            command, ready_url=f"{url}healthz", log=weir.folder / "log", env=weir.env | env
        ) as process:
            yield process, url, f"http://{s3}/data/"

    return start


def warm(page, url):
    page.get_by_role("textbox", name="to warm").fill(url)
    page.get_by_role("textbox", name="to warm").press("Enter")


def file_names(page):
    return page.locator(".files td:first-child")


def test_history_comes_in_pieces_that_add_up_to_the_whole(gateway, bucket, chromium):
    bucket.put("a", b"hello")
    fetch_history = (
        "import('./assets/api.js').then((api) => api.fetchHistory(['weir_origin_requests_total']))"
    )
    # A page of the dashboard would poll by itself.
    with gateway() as (_, url, data), open_page(chromium, f"{url}healthz", expected="404") as page:
        asked = []
        page.on("request", lambda request: asked.append(request.url))

        def history_after(time_ms):
            history = page.evaluate(fetch_history)
            return history if len([time for time in history["times_ms"] if time > time_ms]) > 1 else None

        first = eventually(lambda: history_after(0), "two samples")
        fetch(f"{data}a")
        joined = eventually(lambda: history_after(first["times_ms"][-1]), "two more")
        eventually(lambda: history_after(0)["times_ms"] != joined["times_ms"], "an idle sample")
        assert "after_ms=" in asked[-1]
        whole = page.request.get(f"{url}api/v1/history?metrics=weir_origin_requests_total").json()
    # The last sample may have been replaced since.
    count = len(joined["times_ms"]) - 1

    def settled(history):
        return [one | {"values": one["values"][:count]} for one in history["series"]]

    assert joined["times_ms"][:count] == whole["times_ms"][:count]
    assert all(one in settled(joined) for one in settled(whole))
    assert any(one["values"][-1] for one in joined["series"])


def test_files_are_warmed_searched_paged_and_evicted(gateway, bucket, chromium):
    urls = [bucket.put(f"part-{number:02}", bytes(3000)) for number in range(30)]
    with gateway("--stat-ttl=1h") as (_, url, data), open_page(chromium, f"{url}#cache") as page:
        warm(page, bucket.url("part-*"))
        expect(page.get_by_text("Warmed 30 files")).to_be_visible()
        expect(file_names(page)).to_have_text(urls[:25])
        page.get_by_role("link", name="Next").click()
        page.reload()
        expect(file_names(page)).to_have_text(urls[25:])
        page.get_by_role("searchbox").fill("part-07")
        expect(file_names(page)).to_have_text([urls[7]])
        expect(page.get_by_role("img", name="1 block: 100% in memory")).to_be_visible()

        page.get_by_role("button", name=f"Evict {urls[7]}").click()
        expect(page.get_by_role("img", name="100% in memory")).to_have_count(0)
        for name in ("part-07", "part-08"):
            assert fetch(data + name) == bytes(3000)
        (cache,) = page.request.get(f"{url}api/v1/snapshots").json()["sources"]
        assert (cache["read_bytes"]["origin"], cache["read_bytes"]["memory"]) == (3000, 3000)

        # A listing tells the cache of a file without reading it.
        cold = bucket.put("zebra", bytes(10))
        fetch(f"{data}?list-type=2")
        page.get_by_role("searchbox").fill("zebra")
        expect(page.get_by_role("img", name="1 block: 0% in memory")).to_be_visible()
        page.get_by_role("button", name=f"Warm {cold}").click()
        expect(page.get_by_role("img", name="1 block: 100% in memory")).to_be_visible()


def test_a_token_guards_the_pages_and_their_buttons(gateway, bucket, chromium):
    file = bucket.put("a", b"data")
    with gateway(WEIR_TOKEN="sesame") as (_, url, _):
        wrong = {"username": "me", "password": "barley"}
        with open_page(chromium, url, expected="401", http_credentials=wrong) as page:
            expect(page.get_by_role("heading")).to_have_count(0)
        with open_page(chromium, f"{url}#cache", http_credentials=wrong | {"password": "sesame"}) as page:
            warm(page, file)
            expect(file_names(page)).to_have_text([file])
            assert "sesame" not in page.content()


def test_awkward_names_stay_text_in_the_pages_and_in_a_report(gateway, bucket, chromium, tmp_path):
    urls = sorted(bucket.put(name, b"data") for name in AWKWARD)
    narrow, report = {"viewport": {"width": 400, "height": 800}}, tmp_path / "report.html"

    def check(page):
        def is_unharmed():
            return page.evaluate("[document.images.length, document.documentElement.scrollWidth]") == [1, 400]

        expect(file_names(page)).to_have_text(urls)
        assert is_unharmed()
        page.get_by_role("searchbox").fill(AWKWARD[1])
        expect(file_names(page)).to_have_text([bucket.url(AWKWARD[1])])
        page.get_by_role("link", name="Runtime").click()
        for name in AWKWARD:
            expect(page.get_by_role("region", name=name).locator(".latest")).to_have_text("-1.5")
        assert is_unharmed()
        page.evaluate("location.hash = 'metrics?metric=weir_job_value'")
        for name in AWKWARD:
            expect(page.get_by_role("cell", name=f"name={name}")).to_be_visible()
        assert is_unharmed()

    with gateway("--report", report) as (process, url, data):
        assert fetch(data + quote(MARKUP)) == b"data"
        with open_page(chromium, f"{url}#cache", expected="status of 400", **narrow) as page:
            marks = {"steps": [[0.1, 0.2]], "values": dict.fromkeys(AWKWARD, -1.5)}
            assert page.request.post(f"{url}api/v1/steps", data=marks).ok
            for bad in (f"nowhere://{MARKUP}", bucket.url(f"absent/{MARKUP}")):
                warm(page, bad)
                expect(page.locator(".error", has_text=bad)).to_be_visible()
            warm(page, bucket.url())
            check(page)
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 0

    with open_page(chromium, f"{report.as_uri()}#cache", **narrow) as page:
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        expect(page.get_by_role("status")).to_have_text("Report")
        expect(page.locator("#about-report")).to_contain_text(f"s3://{bucket.name}")
        expect(file_names(page)).to_have_count(len(urls))
        expect(page.get_by_role("main").get_by_role("button")).to_have_count(0)
        check(page)
        page.get_by_role("link", name="Overview").click()
        expect(page.get_by_role("region", name="Mean step")).to_contain_text("300 ms")
        assert requests == []


def test_the_page_says_when_its_server_is_away_and_recovers(gateway, bucket, chromium):
    file = bucket.put("a", b"data")
    # The browser itself logs each request that finds no server.
    with open_page(chromium, "about:blank", expected="Failed to load resource: net::ERR_") as page:
        with gateway() as (_, url, data):
            fetch(f"{data}a")
            page.goto(f"{url}#cache")
            expect(file_names(page)).to_have_text([file])
            expect(page.get_by_role("status")).to_have_text("Live")

        expect(page.get_by_role("status")).to_have_text("Disconnected")
        expect(page.get_by_role("alert")).to_contain_text("These figures are from")
        page.get_by_role("button", name=f"Evict {file}").click()
        expect(page.locator(".error")).to_have_text(re.compile("Could not evict .* does not answer"))
        page.get_by_role("link", name="Runtime").click()
        expect(page.get_by_text("This page will fill in when the job answers.")).to_be_visible()
        page.go_back()
        expect(file_names(page)).to_have_text([file])

        with gateway():
            expect(page.get_by_role("status")).to_have_text("Live")
            expect(page.get_by_role("alert")).to_be_hidden()
            expect(page.get_by_text("The cache knows no file yet.")).to_be_visible()
