"""Links between the Markdown files lead somewhere, and so do the names of pages in all other files."""

import re
import subprocess
from collections import Counter
from urllib.parse import unquote

from manual import prose
from product import ROOT

# `[text](target)`, `[name]: target`, and HTML's attributes.
LINK = re.compile(r"\]\(<?([^)\s>]+)|^ *\[[^\]^]+\]: +(\S+)|<\w+ [^>]*\b(?:href|src)=\"([^\"]+)", re.M)
PAGE_NAME = re.compile(r"\bdocs/[a-z][\w-]*\.md(?:#[\w-]+)?")


def files():
    """Those that git has or would add, and so nothing of target/."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = subprocess.run(command, cwd=ROOT, check=True, capture_output=True, text=True).stdout.split("\0")
    return [ROOT / name for name in names if (ROOT / name).is_file()]


def anchors(page):
    """As GitHub makes them: lower case, without punctuation, and numbered if a heading comes again."""
    seen = Counter()
    for heading in re.findall(r"^#+ +(.*)", prose(page), re.M):
        text = re.sub(r"\]\([^)]*\)", "", heading).strip().lower()
        anchor = re.sub(r"[^\w -]", "", text).replace(" ", "-")
        yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
        seen[anchor] += 1


def links(page):
    text = re.sub(r"`[^`\n]*`", "", prose(page))
    targets = ("".join(groups) for groups in LINK.findall(text))
    return [target for target in targets if not re.match(r"[a-z]+:", target)]


def resolves(link, page):
    name, _, anchor = unquote(link).partition("#")
    target = page.parent / name if name else page
    return target.exists() and (not anchor or target.suffix != ".md" or anchor in anchors(target))


def test_every_relative_link_resolves():
    found = [(page, link) for page in files() if page.suffix == ".md" for link in links(page)]
    assert found
    broken = [f"{page.relative_to(ROOT)}: {link}" for page, link in found if not resolves(link, page)]
    assert not broken, "\n".join(broken)


def test_every_page_that_a_file_names_exists():
    found = [(path, name) for path in files() for name in PAGE_NAME.findall(path.read_text(errors="replace"))]
    assert found
    top = ROOT / "README.md"
    broken = [f"{path.relative_to(ROOT)}: {name}" for path, name in found if not resolves(name, top)]
    assert not broken, "\n".join(broken)


def test_the_readme_links_to_every_page():
    linked = {link.partition("#")[0] for link in links(ROOT / "README.md")}
    assert {f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md")} <= linked


def test_a_broken_link_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# `weir ls`, again\n## Twice\n## Twice\n```sh\n# comment\n[a](in-a-block)\n```\n`[a](in-code)`\n"
        "[a](#weir-ls-again) [`b`](page.md#twice-1) [c](https://example.com) [d](#comment) ![e](gone.png)\n"
        "[f]: page.md#twice-2\n"
    )
    broken = [link for link in links(page) if not resolves(link, page)]
    assert broken == ["#comment", "gone.png", "page.md#twice-2"]
