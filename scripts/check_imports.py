#!/usr/bin/env python3
"""Fails if any files of a crate import each other in a circle: scripts/check_imports.py cache/src

A name that is re-exported counts as imported from the file that defines it. Tests are left out.
"""

import re
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

Module = tuple[str, ...]
USE = re.compile(r"^\s*(pub(?:\(\w+\))? )?use ([^;]+);", re.MULTILINE)
INLINE_PATH = re.compile(r"\b(?:crate|super)(?:::\w+)+")


def sources(root: Path) -> dict[Module, str]:
    """The code of each module, without comments and unit tests."""
    found = {}
    for path in root.rglob("*.rs"):
        module = tuple(
            part for part in path.relative_to(root).with_suffix("").parts if part not in ("mod", "lib")
        )
        if "tests" not in module:
            code = re.split(r"#\[cfg\(test\)\]\s*mod \w+ \{", path.read_text())[0]
            found[module] = re.sub(r"//.*", "", code)
    return found


def paths(tree: str) -> Iterator[Module]:
    """The paths of a `use`, with its braces expanded."""
    prefixes = [""]
    for name, end in re.findall(r"([\w:*]*)(?: as \w+)?\s*([{},]|$)", tree):
        if end == "{":
            prefixes.append(prefixes[-1] + name)
            continue
        if name:
            yield tuple((prefixes[-1] + name).removesuffix("::self").split("::"))
        if end == "}":
            prefixes.pop()


class Crate:
    def __init__(self, root: Path) -> None:
        self.code = sources(root)

    def resolve(self, module: Module, path: Module) -> Module | None:
        """The module that defines `path` as it is written in `module`, unless another crate does."""
        if path[0] not in ("crate", "super", "self") and (*module, path[0]) not in self.code:
            return None
        for name in path:
            if name in ("crate", "super", "self"):
                module = {"crate": (), "super": module[:-1], "self": module}[name]
            elif (*module, name) in self.code:
                module = (*module, name)
            else:
                uses = (path for _, tree in USE.findall(self.code[module]) for path in paths(tree))
                origin = next((path for path in uses if path[-1] == name), None)
                return self.resolve(module, origin) if origin else module
        return module

    def imports(self, module: Module) -> set[Module]:
        code = self.code[module]
        used = [path for is_public, tree in USE.findall(code) if not is_public for path in paths(tree)]
        used += [tuple(path.split("::")) for path in INLINE_PATH.findall(USE.sub("", code))]
        return {found for path in used if (found := self.resolve(module, path)) not in (None, module)}


def main() -> None:
    crate = Crate(Path(sys.argv[1]))
    try:
        TopologicalSorter({module: crate.imports(module) for module in crate.code}).prepare()
    except CycleError as error:
        sys.exit("These import each other: " + " <- ".join("::".join(module) for module in error.args[1]))


if __name__ == "__main__":
    main()
