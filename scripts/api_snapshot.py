"""Compares what Tensorweir promises with the files in api/. With UPDATE=1 it rewrites them.

Run it through `scripts/check api`, which first builds the documentation and the binary that it reads.
Rust items come from rustdoc's pages, since the check builds those anyway and they need no nightly compiler.
"""

import ast
import difflib
import html
import os
import re
import subprocess
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TARGET = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")
CRATES = [".", "cache", "cluster", "dashboard", "filesystem", "gateway", "monitoring", "runtime-core"]

# What follows these headings is the work of other crates or of the compiler.
FOREIGN_SECTION = re.compile(r"deref-methods|blanket-implementations|implementors")
ASYNC_TRAIT = re.compile(
    r"fn (\w+)<[^>]*'async_trait>\((.*)\) -> Pin<Box<dyn Future<Output = (.*)> \+ Send \+ 'async_trait>> "
    r"where .*?(;| \{ \.\.\. \})"
)
UNPROMISED_IMPL = re.compile(r"\b(Freeze|(Unsafe)?Unpin|(Ref)?UnwindSafe|StructuralPartialEq) for ")


def plain(markup: str) -> str:
    """The code in `markup` on one line, however rustdoc wrapped it."""
    markup = re.sub(r'<summary.*?</summary>|<a [^>]*class="tooltip".*?</a>', "", markup, flags=re.S)
    text = html.unescape(re.sub(r"<[^>]*>", "", re.sub(r"</?div[^>]*>", " ", markup)))
    text = " ".join(text.replace("/* private fields */", "..").split())
    text = re.sub(r",? \)", ")", text.replace("( ", "(")).replace("pub ", "").rstrip(",")
    if found := ASYNC_TRAIT.fullmatch(text):
        return re.sub(r"'life\d ", "", "async fn {}({}) -> {}{}".format(*found.groups()))
    return text


def declaration(markup: str) -> Iterator[str]:
    """A line for the item and one for each field, variant or method. `{ ... }` marks a provided method."""
    markup = re.sub(r"// (Required|Provided) .*|<span class=\"item-spacer\"></span>", "", markup)
    markup = re.sub(r"<summary.*?</summary>|</?details[^>]*>", "", markup)
    head, _, body = markup.replace("\n{\n", " {\n").partition(" {\n")
    yield plain(head)
    members = re.split(r"^    (?=[^ )}])", body.removesuffix("}</code>"), flags=re.M)
    yield from (f"    {member}" for member in map(plain, members) if member)


def implementations(page: str) -> Iterator[str]:
    """An item's own methods, then the traits that it implements."""
    for section in page.split('<h2 id="')[1:]:
        name = section.partition('"')[0]
        if FOREIGN_SECTION.match(name):
            continue
        lines = []
        for block in re.split(r'(?=<h3 class="code-header">impl)', section)[1:]:
            head, *members = map(plain, re.findall(r'<h[34] class="code-header">(.*?)</h[34]>', block, re.S))
            if name == "implementations":
                bounds = f"  [{head}]" if "<" in head else ""
                lines += [member + bounds for member in members]
            elif not UNPROMISED_IMPL.search(head):
                lines.append(" ".join([head, *(m + ";" for m in members if m.startswith("type "))]))
        yield from (f"    {line}" for line in sorted(lines))


def rust(folder: str) -> Iterator[str]:
    manifest = tomllib.loads((ROOT / folder / "Cargo.toml").read_text())
    crate = manifest["package"]["name"].replace("-", "_")
    yield from (f"feature {name}" for name in sorted(manifest.get("features", {})))
    docs = TARGET / "doc" / crate
    # The pages of removed items stay behind, so follow links and never list the folder.
    modules = [docs]
    for module in modules:
        index = (module / "index.html").read_text()
        path = "::".join([crate, *module.relative_to(docs).parts])
        yield from ("", f"mod {path}")
        yield from (f"    {plain(use)}" for use in re.findall(r"<code>(pub use .*?)</code></dt>", index))
        for link in re.findall(r'<dt[^>]*><a class="\w+" href="([^"]+)"', index):
            if link.endswith("/index.html"):
                modules.append((module / link).parent)
                continue
            page = (module / link).read_text()
            yield ""
            yield from declaration(re.findall(r'<pre class="rust item-decl">(.*?)</pre>', page, re.S)[0])
            if not link.startswith("type."):
                yield from implementations(page)


def command(*words: str) -> Iterator[str]:
    """A command's usage, flags, defaults and choices, without their descriptions."""
    line = [str(TARGET / "debug/weir"), *words, "-h"]
    text = subprocess.run(line, env={}, capture_output=True, text=True, check=True).stdout
    yield re.findall(r"^Usage: (.*)", text, re.M)[0]
    entries = re.findall(
        r"^(?:  |      )((?:-\w, )?--\S+(?: \[?<\S+)?|[<\[]\S+)(.*(?:\n {8}.*)*)", text, re.M
    )
    for flag, description in sorted(entries):
        facts = re.findall(r"\[(?:env|default|possible values): .*?\]", " ".join(description.split()))
        yield "    " + " ".join([flag, *facts])
    listed = text.partition("\nCommands:\n")[2].partition("\n\n")[0]
    for name in sorted(set(re.findall(r"^  (\S+)", listed, re.M)) - {"help"}):
        yield ""
        yield from command(*words, name)


def routes() -> Iterator[str]:
    guard = (ROOT / "dashboard/src/guard.rs").read_text()
    yield "GET " + re.findall(r'HEALTH_PATH: &str = "(.*)"', guard)[0]
    sources = {"dashboard/src/assets.rs": "", "monitoring/src/http/metrics.rs": ""}
    for source, prefix in (sources | {"dashboard/src/api.rs": "/api/v1"}).items():
        found = re.findall(r'\.route\("(.*?)", (\w+)\(', (ROOT / source).read_text())
        yield from sorted(f"{method.upper()} {prefix}{path}" for path, method in found)


def metrics() -> Iterator[str]:
    """From the manual, which tests/cli/metrics.rs holds to what is exported."""
    rows = re.findall(r"^\| `(\w+)` \| (\w+) \|(.*?)\|", (ROOT / "docs/metrics.md").read_text(), re.M)
    for name, kind, labels in sorted(rows):
        yield f"{kind} {name}{{{','.join(sorted(re.findall('`(.*?)`', labels)))}}}"


def python() -> Iterator[str]:
    def signatures(nodes: list[ast.stmt], indent: str) -> Iterator[str]:
        for node in nodes:
            if isinstance(node, ast.FunctionDef) and not re.match(r"_[^_]|__init__", node.name):
                returns = ast.unparse(node.returns) if node.returns else "None"
                yield f"{indent}def {node.name}({ast.unparse(node.args)}) -> {returns}"
            elif isinstance(node, ast.ClassDef):
                yield f"class {node.name}({', '.join(map(ast.unparse, node.bases))})"
                yield from signatures(node.body, "    ")

    package = ROOT / "python/tensorweir"
    for node in ast.parse((package / "__init__.py").read_text()).body:
        if isinstance(node, ast.ImportFrom) and node.level == 1:
            names = {alias.name for alias in node.names}
            body = ast.parse((package / f"{node.module}.py").read_text()).body
            yield from signatures([item for item in body if getattr(item, "name", "") in names], "")


def c_header() -> Iterator[str]:
    for header in sorted((ROOT / "monitoring/c/include").rglob("*.h")):
        code = re.sub(r"/\*.*?\*/|^#.*?$", "", header.read_text(), flags=re.S | re.M)
        code = code.replace('extern "C" {', "").rpartition(";")[0]
        yield from (" ".join(statement.split()) + ";" for statement in code.split(";"))


def main() -> int:
    surfaces = {f"rust/{'tensorweir' if folder == '.' else folder}": rust(folder) for folder in CRATES}
    surfaces |= {"cli": command(), "routes": routes(), "metrics": metrics()}
    surfaces |= {"python": python(), "c": c_header()}
    changed = False
    for name, lines in surfaces.items():
        path, now = ROOT / f"api/{name}.txt", "\n".join(lines).strip().splitlines()
        if not now:
            sys.exit(f"Found nothing for api/{name}.txt: has its source moved?")
        if os.environ.get("UPDATE") == "1":
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("\n".join(now) + "\n")
        for line in difflib.unified_diff(path.read_text().splitlines(), now, str(path), "now", lineterm=""):
            changed = True
            print(line)
    if changed:
        print("The public API changed. If docs/compatibility.md allows that: UPDATE=1 scripts/check api")
    return int(changed)


if __name__ == "__main__":
    sys.exit(main())
