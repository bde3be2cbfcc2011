"""Reads the Markdown pages: their fenced blocks, and which test or script runs each."""

import re
import textwrap
from dataclasses import dataclass
from pathlib import Path

from product import ROOT

PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in (ROOT / "docs").glob("*.md"))]

FENCE = re.compile(
    r"^ *(?P<fence>`{3,}|~{3,}) *(?P<language>[^\n]*)\n(?P<code>.*?)^ *(?P=fence)", re.S | re.M
)

# Blocks in these languages are compiled and run by these tests.
LANGUAGES_RUN_ELSEWHERE = {"rust": "tests/docs/src/lib.rs"}

# Commands that build, install or take minutes, each with the script that runs it.
COMMANDS_RUN_ELSEWHERE = {
    "pip install ./python": "scripts/check-install",
    "cargo run --release -- demo": "scripts/check-install",
    "cargo test --workspace": "scripts/check",
    # These are checks themselves.
    "scripts/check": "scripts/check",
    "scripts/fuzz 60 locks graphs": "scripts/fuzz",
    "scripts/soak-node 30": "scripts/soak-node",
}

_BUILDS_OR_INSTALLS = re.compile(r"(\w+=\S+ +)*(pip|cargo|docker|scripts/\S+|target/\S+)( |$)")


@dataclass(frozen=True)
class Block:
    page: str
    line: int
    language: str
    code: str

    def __str__(self) -> str:
        return f"{self.page}:{self.line}"

    @property
    def needs_torch(self) -> bool:
        return bool(re.search(r"^\s*(import|from) .*\btorch(vision)?\b", self.code, re.M))

    def slow_commands(self) -> list[str]:
        """The lines that must be in `COMMANDS_RUN_ELSEWHERE`."""
        lines = self.code.splitlines() if self.language == "sh" else []
        return [command for line in lines if (command := _slow_command(line))]

    def quick_code(self) -> str:
        """The code without those lines."""
        if self.language != "sh":
            return self.code
        return "".join(line for line in self.code.splitlines(keepends=True) if not _slow_command(line))


def _slow_command(line: str) -> str | None:
    command = re.sub(r"\s+#.*", "", line).strip()
    return command if _BUILDS_OR_INSTALLS.match(command) else None


def blocks(page: str) -> list[Block]:
    text = (ROOT / page).read_text()
    return [
        Block(page, text.count("\n", 0, found.start()) + 1, found["language"], textwrap.dedent(found["code"]))
        for found in FENCE.finditer(text)
    ]


def runnable(page: str) -> list[Block]:
    """The blocks that `manual_runner` runs, in the page's order."""
    ours = [block for block in blocks(page) if block.language in ("sh", "python", "toml")]
    return [block for block in ours if block.quick_code().strip()]


def prose(path: Path) -> str:
    """A page without its fenced blocks."""
    return FENCE.sub("", path.read_text())
