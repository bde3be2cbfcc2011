"""Times `weir run` beside its peers, and prints the tables. `scripts/bench models` starts it."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from importlib import metadata
from pathlib import Path

import exported
import turns
import whole_process
from peers import PEERS, THREADS

import page

HERE = Path(__file__).parent
# The kernels are tuned on the first three. The others show whether that carries over.
BATCHES = {
    **dict.fromkeys(["MobileNetV2", "ResNet50", "MiniLM"], exported.BATCHES),
    **dict.fromkeys(["EfficientNetB0", "ViT", "WhisperEncoder", "LSTM"], (1,)),
}
ENVIRONMENT = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "DO_NOT_TRACK": "1",
    "KERAS_BACKEND": "tensorflow",
    "NO_GCE_CHECK": "true",
    "OMP_NUM_THREADS": str(THREADS),
    "ORT_DISABLE_TELEMETRY": "1",
    "TF_CPP_MIN_LOG_LEVEL": "3",
}


def some_of(choices: list[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        wanted = {name.strip().lower() for name in text.split(",")}
        chosen = [choice for choice in choices if choice.lower() in wanted]
        if len(chosen) < len(wanted):
            raise argparse.ArgumentTypeError(f"choose among {','.join(choices)}")
        return chosen

    return parse


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weir", help="the program to measure")
    parser.add_argument("cache", type=Path, help="the folder that keeps the exported models")
    for flag, choices in {
        "--models": [*BATCHES, "MLP", "distilgpt2"],
        "--engines": ["weir", *PEERS],
        "--batches": [str(batch) for batch in exported.BATCHES],
    }.items():
        parser.add_argument(flag, type=some_of(choices), default=choices, help=f"some of {','.join(choices)}")
    parser.add_argument("--rounds", type=int, default=5, help="turns of each engine; 0 only exports")
    parser.add_argument("--write", action="store_true", help="put the tables in the docs")
    return parser.parse_args()


def leave_the_network() -> None:
    """Some peers report their use, so this program starts again where there is no network."""
    if "WEIR_BENCH_OFFLINE" not in os.environ:
        command = ["unshare", "-n" if os.geteuid() == 0 else "-rn", sys.executable, *sys.argv]
        os.execvpe("unshare", command, {**os.environ, **ENVIRONMENT, "WEIR_BENCH_OFFLINE": "1"})


def prepare(folder: Path, batch: int, engines: Iterable[str]) -> dict[str, int]:
    """Makes the files that `engines` lack, and returns the model's multiply-adds and size."""
    files = {exported.file(folder, PEERS[engine].file, batch) for engine in engines if engine in PEERS}
    lacking = sorted(str(file) for file in files if not (file.exists() or exported.failure(file).exists()))
    facts = exported.file(folder, "facts.json", batch)
    if lacking or not facts.exists():
        print(f"Preparing {folder.name}, batch {batch}", file=sys.stderr)
        command = [sys.executable, str(HERE / "convert.py"), str(folder), str(batch), *lacking]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stderr)
    return dict(json.loads(facts.read_text()))


def peak_rate() -> float:
    """The most multiply-adds a second that all the cores can do."""
    with tempfile.TemporaryDirectory() as scratch:
        flags = ["-O2", "-march=native", "-ffp-contract=fast", "-pthread"]
        subprocess.run(["cc", *flags, HERE / "peak.c", "-o", f"{scratch}/peak"], check=True)
        return float(subprocess.check_output([f"{scratch}/peak", str(THREADS)]))


def cells(timings: dict[str, turns.Timing], seconds_at_peak: float) -> list[str]:
    """Each engine's time, our ratio to the fastest peer, and our share of the peak."""
    times = [
        timing.failure or f"{1e3 * timing.seconds:,.1f} ms" + (f" ({timing.mode})" if timing.mode else "")
        for timing in timings.values()
    ]
    if "weir" not in timings:
        return [*times, "", ""]
    ours = timings["weir"].seconds
    theirs = [timing.seconds for engine, timing in timings.items() if engine in PEERS and not timing.failure]
    return [*times, f"{min(theirs) / ours:.2f}x" if theirs else "", f"{seconds_at_peak / ours:.0%}"]


def show(lines: list[str], *rows: list[str]) -> None:
    """Prints each row as soon as it is measured. An empty one ends a table."""
    for row in rows:
        lines.append(f"| {' | '.join(row)} |" if row else "")
        print(lines[-1], flush=True)


def version(module: str) -> str:
    """Read from the package's record, as an import takes seconds."""
    return metadata.version(metadata.packages_distributions()[module][0])


def main() -> None:
    args = arguments()
    leave_the_network()
    weir, cache, rounds = args.weir, args.cache, args.rounds
    cases = [(name, n) for name in args.models for n in BATCHES.get(name, ()) if str(n) in args.batches]
    facts = {(name, batch): prepare(cache / name, batch, args.engines) for name, batch in cases}
    whole = {name: prepare(cache / name, 1, []) for name in args.models if name not in BATCHES}
    if rounds < 1:
        return

    lines: list[str] = []
    if cases:
        peak = max(peak_rate() for _ in range(5))
        titles = [PEERS[engine].title if engine in PEERS else "Ours" for engine in args.engines]
        head = ["Model", *titles, "Ours to the fastest", "Share of the peak"]
        show(lines, head, ["---"] * len(head))
        for name, batch in cases:
            timings = turns.measure(weir, cache / name, batch, args.engines, rounds)
            # A neighbour on the same cores lowers the rate for a while, so the best so far counts.
            peak = max(peak, peak_rate())
            seconds_at_peak = facts[name, batch]["multiply_adds"] / peak
            show(lines, [f"{name}, batch {batch}", *cells(timings, seconds_at_peak)])
        lines += ["", f"The peak is {peak / 1e9:.0f} G multiply-adds a second."]
    if whole and "weir" in args.engines:
        show(lines, [], ["Work", "Ours", "TensorFlow", "Ratio", "Target"], ["---"] * 5)
        if "MLP" in whole:
            show(lines, *whole_process.start_rows(weir, cache / "MLP", rounds, "tensorflow" in args.engines))
        if "distilgpt2" in whole:
            size = whole["distilgpt2"]["weight_bytes"]
            show(lines, whole_process.memory_row(weir, cache / "distilgpt2", rounds, size))
    rivals = [f"{peer.title} {version(peer.module)}" for name, peer in PEERS.items() if name in args.engines]
    page.finish("models", lines, ", ".join(rivals))


if __name__ == "__main__":
    main()
