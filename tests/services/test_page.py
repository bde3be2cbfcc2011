"""The dashboard in a real browser."""

import re

from playwright.sync_api import expect

expect.set_options(timeout=30_000)


def test_the_page_shows_the_job_and_then_that_it_has_gone(weir, chromium):
    with chromium.new_context(http_credentials={"username": "me", "password": "sesame"}) as context:
        page, problems = context.new_page(), []
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda message: problems.append(message.text))
        with weir.start("demo", "--images", 600, "--epochs", 4, WEIR_TOKEN="sesame") as running:
            running.wait_for("Ctrl-C")
            page.goto(f"http://{running.address}/")
            expect(page.get_by_role("status")).to_have_text("Live")
            expect(page.locator(".figure").nth(1)).to_have_text("75%")
            expect(page.locator(".figure").nth(3)).to_have_text("2,800")
            expect(page.locator(".latest")).to_have_text([re.compile(r"^\d(\.\d+)?$")] * 2)
            expect(page.get_by_role("group", name="test_accuracy").locator(".edge")).to_be_attached()
            expect(page.locator(".legend .key")).to_have_text(["origin", "memory"])
            expect(page.get_by_role("cell", name="MatMul", exact=True)).to_be_visible()

            page.get_by_role("group", name="Hit ratio").press("ArrowRight")
            expect(page.locator(".readout")).to_contain_text("hits")
            page.get_by_role("link", name="10 min").click()
            page.reload()
            expect(page.get_by_role("link", name="10 min")).to_have_attribute("aria-current", "true")
            expect(page.locator(".figure").nth(1)).to_have_text("75%")
            assert problems == []

        expect(page.get_by_role("status")).to_have_text("Disconnected")
        expect(page.get_by_role("alert")).to_contain_text("These figures are from")


def test_before_the_first_read_the_page_claims_nothing(weir, chromium):
    with weir.start("demo", "--images", 600, "--latency", "1h") as running, chromium.new_page() as page:
        page.goto(f"http://{running.address}/")
        expect(page.locator(".figure").nth(1)).to_have_text("\N{EN DASH}")
        expect(page.get_by_text("No reads in this time range.")).to_have_count(2)
