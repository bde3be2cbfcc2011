"""Loads, optimizes and runs large graphs with `weir run`. `scripts/bench graphs` starts it."""

import resource
import statistics
import struct
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import page

SIZES = (10_000, 100_000)
MOST_GROWTH = 12.5
ROUNDS = 5
# The input `x`. Every value that follows from it is a whole number that `float32` holds exactly.
X = 3.0


class Node(NamedTuple):
    """A node whose values are `float32` scalars."""

    name: str
    op: str
    inputs: tuple[str, ...] = ()
    value: float = 0.0


# The nodes after `x` and `one`, and the value of the last.
Graph = tuple[list[Node], float]


def steps(start: str, size: int) -> list[Node]:
    """Adds 1 again and again."""
    return [Node(f"n{i}", "AddV2", (f"n{i - 1}" if i else start, "one")) for i in range(size)]


def chain(size: int) -> Graph:
    """Each node needs the one before."""
    return steps("x", size), X + size


def constants(size: int) -> Graph:
    """A chain that folds into one constant."""
    return [*steps("one", size), Node("sum", "AddV2", ("x", f"n{size - 1}"))], X + 1 + size


def identities(size: int) -> Graph:
    """A chain that the optimizer bypasses."""
    return [Node(f"n{i}", "Identity", (f"n{i - 1}" if i else "x",)) for i in range(size)], X


def fan(size: int) -> Graph:
    """Different nodes read the input, and one reads them all."""
    nodes = [Node(f"c{i}", "Const", value=-i) for i in range(size // 2)]
    arms = [Node(f"n{i}", "Maximum", ("x", f"c{i}")) for i in range(size // 2)]
    return [*nodes, *arms, Node("sum", "AddN", tuple(arm.name for arm in arms))], X * len(arms)


def duplicates(size: int) -> Graph:
    """Equal nodes that merge into one."""
    arms = [Node(f"n{i}", "Square", ("x",)) for i in range(size)]
    return [*arms, Node("sum", "AddN", tuple(arm.name for arm in arms))], X * X * size


def varint(number: int) -> bytes:
    """Protobuf's encoding of a natural number."""
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number: int, content: bytes) -> bytes:
    """A field that is preceded by its length."""
    return varint(number << 3 | 2) + varint(len(content)) + content


def attributes(node: Node) -> Iterator[tuple[str, str, bytes]]:
    """Each attribute's name, and its value in both encodings."""
    yield "T" if node.inputs else "dtype", "type: DT_FLOAT", b"\x30\x01"
    if node.op == "AddN":
        yield "N", f"i: {len(node.inputs)}", b"\x18" + varint(len(node.inputs))
    if node.op == "Placeholder":
        yield "shape", "shape {}", field(7, b"")
    if node.op == "Const":
        tensor = b"\x08\x01" + field(2, b"") + field(5, struct.pack("<f", node.value))
        yield (
            "value",
            f"tensor {{ dtype: DT_FLOAT tensor_shape {{}} float_val: {node.value} }}",
            field(8, tensor),
        )


def binary(node: Node) -> bytes:
    """A node's part of a binary GraphDef."""
    inputs = b"".join(field(3, name.encode()) for name in node.inputs)
    attrs = b"".join(field(5, field(1, key.encode()) + field(2, value)) for key, _, value in attributes(node))
    return field(1, field(1, node.name.encode()) + field(2, node.op.encode()) + inputs + attrs)


def text(node: Node) -> bytes:
    """A node's part of a text GraphDef."""
    inputs = "".join(f'  input: "{name}"\n' for name in node.inputs)
    attrs = "".join(f'  attr {{ key: "{key}" value {{ {value} }} }}\n' for key, value, _ in attributes(node))
    return f'node {{\n  name: "{node.name}"\n  op: "{node.op}"\n{inputs}{attrs}}}\n'.encode()


def measure(weir: str, graph: Graph, encode: Callable[[Node], bytes]) -> tuple[float, float]:
    """The median CPU seconds and peak MiB of processes that compute the last node, which must be right."""
    nodes, expected = graph
    nodes = [Node("x", "Placeholder"), Node("one", "Const", value=1), *nodes]
    header = b"{'descr': '<f4', 'fortran_order': False, 'shape': ()}".ljust(117) + b"\n"
    with tempfile.TemporaryDirectory() as folder:
        model, x, y, peak = (Path(folder, name) for name in ("graph", "x.npy", "y.npy", "peak"))
        model.write_bytes(b"".join(map(encode, nodes)))
        x.write_bytes(b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header)) + header + struct.pack("<f", X))
        # A direct child's peak would include this interpreter's, so GNU `time` stands between.
        command = ["time", "-f", "%M", "-o", str(peak), weir, "run", str(model)]
        seconds = []
        for _ in range(ROUNDS):
            before = cpu_seconds()
            subprocess.run([*command, f"--input=x:0={x}", f"--output={nodes[-1].name}:0={y}"], check=True)
            seconds.append(cpu_seconds() - before)
        (result,) = struct.unpack("<f", y.read_bytes()[-4:])
        if result != expected:
            sys.exit(f"a graph gave {result}, and not {expected}")
        return statistics.median(seconds), int(peak.read_text()) / 1024


def cpu_seconds() -> float:
    """The time of all children that have ended, in user and kernel mode."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def growth(small: float, large: float) -> str:
    """A ratio, marked if it is above the work's."""
    return f"{large / small:.1f}x" + (", **missed**" if large / small > MOST_GROWTH else "")


def main() -> None:
    """Prints the table, and with `--write` puts it in the page."""
    rows = ["| Graph | CPU, 10,000 nodes | 100,000 | Growth | Memory, 10,000 nodes | 100,000 | Growth |"]
    rows.append("| --- " * 7 + "|")
    print(*rows, sep="\n")
    works = [(shape, binary) for shape in (chain, fan, constants, identities, duplicates)]
    for shape, encode in [*works, (chain, text), (fan, text)]:
        (time, memory), (time10, memory10) = (measure(sys.argv[1], shape(size), encode) for size in SIZES)
        times = f"{time * 1000:,.0f} ms | {time10 * 1000:,.0f} ms | {growth(time, time10)}"
        peaks = f"{memory:,.0f} MiB | {memory10:,.0f} MiB | {growth(memory, memory10)}"
        rows.append(f"| {shape.__name__.title()}, {encode.__name__} | {times} | {peaks} |")
        print(rows[-1], flush=True)
    page.finish("graphs", rows)


if __name__ == "__main__":
    main()
