"""The HTML report in real Chromium, opened as a file."""

from pathlib import Path

import pytest
from playwright.sync_api import Browser, expect

from product import Weir

# The slash makes it a folder and a file.
AWKWARD = "a</script><b id=injected>&amp;.tfrecord"


@pytest.fixture
def report(tmp_path: Path) -> Path:
    """Of a scan of one file with an awkward name."""
    weir, data, report = Weir(tmp_path, {}), tmp_path / AWKWARD, tmp_path / "report.html"
    weir.output("demo", "--images=60", "--epochs=1", "--listen=127.0.0.1:0", "--exit", "--save", tmp_path)
    data.parent.mkdir()
    min(tmp_path.glob("train-*")).rename(data)
    weir.output("scan", data, "--epochs=2", "--report", report)
    return report


def test_every_page_works_from_the_file_alone(chromium: Browser, report: Path) -> None:
    with chromium.new_context(offline=True) as context:
        page = context.new_page()
        problems: list[str] = []
        requests: list[str] = []
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(report.as_uri())

        expect(page.locator("#status")).to_have_text("Report")
        expect(page.locator("#about-report")).to_contain_text(AWKWARD)
        assert page.evaluate("document.styleSheets[0].cssRules.length") > 0
        for title, text in [
            ("Cache", "<b id=injected>"),
            ("Runtime", "records"),
            ("Metrics", "weir_read_bytes_total"),
            ("Overview", "Throughput"),
        ]:
            page.locator("#pages").get_by_text(title).click()
            expect(page.locator("#page")).to_contain_text(text)
            expect(page.locator("#injected")).to_have_count(0)
        assert problems == []
        assert [url for url in requests if not url.startswith("data:")] == [report.as_uri()]


def test_the_policy_stops_a_script_that_is_not_its_own(chromium: Browser, report: Path) -> None:
    report.write_text(report.read_text().replace("</body>", "<script>window.ran = true</script></body>"))
    with chromium.new_context(offline=True) as context:
        page = context.new_page()
        page.goto(report.as_uri())
        expect(page.locator("#status")).to_have_text("Report")
        assert page.evaluate("window.ran") is None


def test_without_javascript_it_shows_the_verdict_and_the_urls(chromium: Browser, report: Path) -> None:
    with chromium.new_context(offline=True, java_script_enabled=False) as context:
        page = context.new_page()
        page.goto(report.as_uri())
        text = page.locator("#page").inner_text()
        assert "Verdict" in text
        assert AWKWARD in text
