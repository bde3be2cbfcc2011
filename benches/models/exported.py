"""The files of an exported model. Nothing here imports TensorFlow, which takes seconds."""

from pathlib import Path

import numpy as np

BATCHES = (1, 16)
# Of the largest result, as rounding errors grow with that and not with each element.
TOLERANCE = 1e-3


def file(folder: Path, name: str, batch: int = 1) -> Path:
    """The file `name` for a batch size: `x.npy` for 1, and `x16.npy` for 16."""
    path = folder / name
    return path if batch == 1 else path.with_stem(f"{path.stem}{batch}")


def is_complete(folder: Path) -> bool:
    """The results for the last batch size are written last."""
    return file(folder, "y.npy", BATCHES[-1]).exists()


def command(weir: str, folder: Path, batch: int = 1) -> list[str]:
    """Runs an exported model, and writes `got.npy`."""
    files = ["--input", f"x={file(folder, 'x.npy', batch)}", "--output", f"y={folder / 'got.npy'}"]
    return [weir, "run", str(folder / "saved_model"), *files]


def compare(folder: Path, batch: int = 1) -> tuple[bool, str]:
    """Whether `got.npy` is TensorFlow's result, and how far off. Removes it, so it counts once."""
    got, want = np.load(folder / "got.npy"), np.load(file(folder, "y.npy", batch))
    (folder / "got.npy").unlink()
    if got.shape != want.shape:
        return False, f"shape {got.shape}, not {want.shape}"
    error = np.abs(got - want).max() / np.abs(want).max()
    return bool(error <= TOLERANCE), f"off by {error:.1e}"


def failure(conversion: Path) -> Path:
    """The file that says why a conversion could not be made."""
    return conversion.with_name(f"{conversion.name}.failed")
