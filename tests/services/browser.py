"""Headless Chromium: the program on PATH, or the one that CHROMIUM names."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from playwright.sync_api import Browser, Page, sync_playwright

from processes import find


@contextmanager
def run_chromium() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=find(os.environ.get("CHROMIUM", "chromium")),
            # No name resolves, so the browser reaches nothing but the address under test.
            args=[
                "--disable-quic",
                "--no-proxy-server",
                "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            ],
        )
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def open_page(
    browser: Browser,
    url: str,
    *,
    expected: str | None = None,
    **options: Any,  # noqa: ANN401 (Playwright's own)
) -> Iterator[Page]:
    """A page that must log nothing but what holds `expected`, throw nothing and open no dialog."""
    with browser.new_context(**options) as context:
        page = context.new_page()
        problems: list[str] = []
        page.on("pageerror", lambda error: problems.append(f"{error}"))
        page.on("console", lambda message: problems.append(message.text))
        page.on("dialog", lambda dialog: problems.append(f"dialog: {dialog.message}"))
        page.goto(url)
        yield page
        unexpected = [text for text in problems if expected is None or expected not in text]
        assert not unexpected, unexpected
