"""A zarr folder that is filled cell by cell, and that a kill at any moment leaves usable."""

import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
import zarr

from bayesbandit.storage.files import PathLike, draft_beside, stamp, take_kind

KIND = "sweep"


class Store:
    """Each cell has chunks of its own. Its flag in `finished` is written after them."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).expanduser()
        fresh = not self.path.exists() or (self.path.is_dir() and not any(self.path.iterdir()))
        self._earlier = None if fresh else _open(self.path)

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
            raise ValueError(
                f"{self.path} was made with other settings ({other}); use another folder"
            )
        for name in result.data_vars:
            result[name].values[...] = self._earlier[name].values
        return [tuple(cell) for cell in np.argwhere(self._earlier["finished"].values).tolist()]

    def write(self, cell: tuple[int, ...], result: xr.Dataset) -> None:
        """Store one cell of `result`."""
        group: Any = zarr.open_group(self.path, mode="r+", use_consolidated=False)
        for name in result.data_vars:
            group[name][cell] = result[name].values[cell]
        group["finished"][cell] = True

    def _create(self, result: xr.Dataset, grid: tuple[str, ...], settings: dict[str, str]) -> None:
        blank = result.assign(finished=(grid, np.zeros([result.sizes[d] for d in grid], bool)))
        blank = blank.assign_attrs(stamp(KIND), settings=json.dumps(settings))
        # Zarr has a specification for variable-length text, but none for fixed widths.
        texts = {k: v.astype(object) for k, v in blank.coords.items() if v.dtype.kind == "U"}
        chunks = {
            name: {"chunks": (1,) * len(grid) + variable.shape[len(grid) :]}
            for name, variable in blank.data_vars.items()
        }
        self.path.parent.mkdir(parents=True, exist_ok=True)
        target = self.path.resolve()
        draft = draft_beside(target)
        try:
            blank.assign_coords(texts).to_zarr(draft, encoding=chunks, consolidated=False)
            if target.exists():
                target.rmdir()
            draft.rename(target)
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def read(path: Path) -> xr.Dataset:
    """A stored sweep. Cells that have not finished are NaN, and False in `finished`."""
    found = _open(path)
    del found.attrs["settings"]
    return found


def _open(path: Path) -> xr.Dataset:
    if not (path / "zarr.json").is_file():
        raise ValueError(f"{path} is not the store of a sweep")
    # Consolidated metadata would silently go stale.
    found = xr.load_dataset(path, engine="zarr", consolidated=False).drop_encoding()
    if take_kind(path, found.attrs) != KIND:
        raise ValueError(f"{path} is not the store of a sweep")
    texts = {
        k: np.array(v.values.tolist()) for k, v in found.coords.items() if v.dtype.kind in "OT"
    }
    finished = found["finished"]
    whole = found.drop_vars("finished").where(finished)  # A kill may have cut a cell short.
    return whole.assign(finished=finished).assign_coords(texts).assign_attrs(found.attrs)
