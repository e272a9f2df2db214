"""A zarr folder that is filled cell by cell, and that a kill at any moment leaves usable."""

import json
import re
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
import zarr

from bayesbandit.errors import InputError
from bayesbandit.storage import files, formats

KIND = "sweep"
_NO_FOLDER = r"[/\\\0]|^\.*$|^__|^zarr\.json$"  # names that Zarr's specification rules out
ROOT, FLAGS = "zarr.json", "finished"  # the first and the last thing that a new store gets


class Store:
    """Each cell has chunks of its own. Its flag in `finished` is written after them."""

    def __init__(self, path: files.PathLike) -> None:
        self.path = Path(path).expanduser()
        self._earlier = None if _unused(self.path) else _open(self.path)

    @property
    def seed(self) -> int | None:
        """The seed of the sweep that made it, if one has."""
        return None if self._earlier is None else int(self._earlier.attrs["seed"])

    def resume(
        self, result: xr.Dataset, grid: tuple[str, ...], settings: dict[str, str]
    ) -> list[tuple[int, ...]]:
        """Copy the finished cells into `result`, which is all NaN, and return their positions."""
        if self._earlier is None:
            self._create(result, grid, settings)
            return []
        made = json.loads(self._earlier.attrs["settings"])
        if other := next((name for name in settings if made.get(name) != settings[name]), None):
            raise InputError(
                f"{self.path} was made with other settings ({other}); use another folder"
            )
        for name in result.data_vars:
            result[name].values[...] = self._earlier[name].values
        return [tuple(cell) for cell in np.argwhere(self._earlier[FLAGS].values).tolist()]

    def write(self, cell: tuple[int, ...], result: xr.Dataset) -> None:
        """Store one cell of `result`."""
        group: Any = zarr.open_group(self.path, mode="r+", use_consolidated=False)
        for name in result.data_vars:
            group[name][cell] = result[name].values[cell]
            self._sync(Path(str(name), "c", *map(str, cell)))
        group[FLAGS][cell] = True
        self._sync(Path(FLAGS, "c", *map(str, cell)))

    def _sync(self, part: Path) -> None:
        """Wait until a part of the store is on disk, with the folders that lead to it."""
        for path in [
            *(self.path / part).rglob("*"),
            *(self.path / p for p in (part, *part.parents)),
        ]:
            if path.exists():  # Zarr writes no chunk that is all NaN.
                files.sync(path)

    def _create(self, result: xr.Dataset, grid: tuple[str, ...], settings: dict[str, str]) -> None:
        blank = result.assign(finished=(grid, np.zeros([result.sizes[d] for d in grid], bool)))
        blank = blank.assign_attrs(formats.stamp(KIND), settings=json.dumps(settings))
        # Zarr has a specification for variable-length text, but none for fixed widths.
        texts = {k: v.astype(object) for k, v in blank.coords.items() if v.dtype.kind == "U"}
        chunks = {
            name: {"chunks": (1,) * len(grid) + variable.shape[len(grid) :]}
            for name, variable in blank.data_vars.items()
        }
        if odd := [name for name in grid if re.search(_NO_FOLDER, name)]:
            raise InputError(f"a store makes a folder of each grid name, and cannot of {odd[0]!r}")
        # The user's folder stays as it is, with its mode and its place. Only its contents are new.
        self.path.mkdir(parents=True, exist_ok=True)
        draft = files.draft_in(self.path)
        try:
            blank.assign_coords(texts).to_zarr(draft, encoding=chunks, consolidated=False)
            self._sync(Path(draft.name))
            for part in sorted(draft.iterdir(), key=lambda p: (p.name != ROOT, p.name == FLAGS)):
                if (self.path / part.name).is_dir():  # from a start that was cut short
                    (self.path / part.name).rename(files.draft_in(draft))
                part.replace(self.path / part.name)
            files.sync(self.path)
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def _unused(path: Path) -> bool:
    """Whether there is nothing at `path`, or only the beginnings of a store."""
    if (path / ROOT).is_file() and not (path / FLAGS).exists():
        attrs = zarr.open(path, mode="r").attrs
        return attrs.get("bayesbandit_kind") == KIND
    if path.is_dir():
        return all(entry.suffix == files.DRAFT for entry in path.iterdir())
    return not path.exists()


def read(path: Path) -> xr.Dataset:
    """A stored sweep. Cells that have not finished are NaN, and False in `finished`."""
    stored = _open(path)
    del stored.attrs["settings"]
    return stored


def _open(path: Path) -> xr.Dataset:
    if not (path / ROOT).is_file() or not (path / FLAGS).is_dir():
        raise InputError(f"{path} is not the store of a sweep, and not an empty folder")
    # Consolidated metadata would silently go stale.
    stored = xr.load_dataset(path, engine="zarr", consolidated=False).drop_encoding()
    if formats.take_stamp(path, stored.attrs)[1] != KIND:
        raise InputError(f"{path} is not the store of a sweep")
    texts = {
        k: np.array(v.values.tolist()) for k, v in stored.coords.items() if v.dtype.kind in "OT"
    }
    finished = stored[FLAGS]
    whole = stored.drop_vars(FLAGS).where(finished)  # A kill may have cut a cell short.
    return whole.assign(finished=finished).assign_coords(texts).assign_attrs(stored.attrs)
