"""Retakes docs/images/dashboard.png from `weir demo` with a cache that is too small.

Unknown flags are passed to the demo in place of its own.

. scripts/tools/env.sh
WEIR=target/release/weir PYTHONPATH=tests/services python scripts/screenshot.py
"""

import argparse
import tempfile
from pathlib import Path

from browser import open_page, run_chromium
from product import ROOT, Weir

# A size that is given is never changed, so the finding still stands at the end.
SMALL_CACHE = [
    "--images=12000",
    "--cache-memory=4MiB",
    "--block-size=256KiB",
    "--latency=400ms",
    "--epochs=4",
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--page", choices=["overview", "cache", "runtime", "metrics"], default="overview")
    parser.add_argument("--theme", choices=["light", "dark"], default="light")
    parser.add_argument("--width", type=int, default=1240)
    parser.add_argument("--out", type=Path, default=ROOT / "docs/images/dashboard.png")
    args, demo_flags = parser.parse_known_args()

    with (
        tempfile.TemporaryDirectory() as folder,
        Weir(Path(folder), {}).start("demo", *(demo_flags or SMALL_CACHE)) as demo,
    ):
        print(demo.wait_for("Ctrl-C"))
        with (
            run_chromium() as browser,
            open_page(
                browser,
                f"http://{demo.address}/#{args.page}",
                viewport={"width": args.width, "height": 600},
                color_scheme=args.theme,
                device_scale_factor=1.5,
            ) as page,
        ):
            page.locator(".edge").first.wait_for(state="attached")
            page.screenshot(path=args.out, full_page=True)


if __name__ == "__main__":
    main()
