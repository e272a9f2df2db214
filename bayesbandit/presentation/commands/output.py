"""What the commands share in printing and writing."""

from pathlib import Path
from typing import Any

from bayesbandit.storage import files

type Output = tuple[str, dict[str, Any]]


def check_folder(out: Path) -> None:
    """Fail before the long part, and not after it."""
    if not (nearest := next(p for p in (out, *out.absolute().parents) if p.exists())).is_dir():
        raise NotADirectoryError(f"cannot write to {out}: {nearest} is not a folder")


def write(out: Path, contents: dict[Path, bytes]) -> None:
    """Make the folder `out`, and write all of the files or none."""
    out.mkdir(parents=True, exist_ok=True)
    files.write(contents)
