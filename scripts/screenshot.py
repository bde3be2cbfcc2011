"""Retakes docs/images/dashboard.png from a run of `weir demo`, to which unknown flags are passed.

. scripts/tools/env.sh
WEIR=target/release/weir PYTHONPATH=tests/services python scripts/screenshot.py
"""

import argparse
import tempfile
from pathlib import Path

from browser import run_chromium
from product import ROOT, Weir


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--theme", choices=["light", "dark"], default="light")
    parser.add_argument("--width", type=int, default=1240)
    parser.add_argument("--out", type=Path, default=ROOT / "docs/images/dashboard.png")
    args, demo_flags = parser.parse_known_args()

    with tempfile.TemporaryDirectory() as folder, Weir(Path(folder), {}).start("demo", *demo_flags) as demo:
        print(demo.wait_for("Ctrl-C"))
        with run_chromium() as browser:
            page = browser.new_page(
                viewport={"width": args.width, "height": 600},
                color_scheme=args.theme,
                device_scale_factor=1.5,
            )
            page.goto(f"http://{demo.address}/")
            page.get_by_text("Idle for").wait_for()
            page.screenshot(path=args.out, full_page=True)


if __name__ == "__main__":
    main()
