"""Write and read whole files: atomically, with a checksum and a format version."""

import io
import os
import shutil
import uuid
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

FORMAT = 1
# HDF5 ignores what follows its last byte, so the checksum goes there and covers everything.
_TRAILER = b"\nbayesbandit crc32 "

type PathLike = str | os.PathLike[str]


def write(contents: Mapping[Path, bytes]) -> None:
    """Write the files, replacing earlier ones only once all the new ones are whole on disk."""
    staged = {}
    try:
        for path, data in contents.items():
            target = path.expanduser().resolve()  # A link keeps pointing at the file.
            if not target.parent.is_dir():
                raise FileNotFoundError(f"cannot write {path}: its folder does not exist")
            if target.is_dir():
                raise IsADirectoryError(f"cannot write {path}: it is a folder")
            staged[target] = draft = draft_beside(target)
            with draft.open("xb") as file:
                if target.exists():
                    shutil.copymode(target, draft)
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
        for target, draft in staged.items():
            draft.replace(target)
    finally:
        for draft in staged.values():
            draft.unlink(missing_ok=True)


def draft_beside(target: Path) -> Path:
    """A hidden name to write under, from which a rename to `target` is atomic."""
    return target.with_name(f".{uuid.uuid4().hex}.part")


def stamp(kind: str) -> dict[str, Any]:
    """The attributes that `take_kind` reads."""
    return {"bayesbandit_format": FORMAT, "bayesbandit_kind": kind}


def encode(tree: xr.DataTree, kind: str) -> bytes:
    """The bytes of a netCDF file. HDF5 works in memory, so it never meets a full disk."""
    tree = tree.copy()
    for node in tree.subtree:
        for name, value in node.attrs.items():
            if np.asarray(value).dtype.kind in "Ob":
                raise TypeError(f"netCDF cannot hold the attribute {name!r}, which is {value!r}")
        for variable in node.variables.values():
            variable.encoding = {}  # A loaded file's string widths would cut off longer labels.
    tree.attrs = tree.attrs | stamp(kind)
    data = tree.to_netcdf(engine="h5netcdf")
    return b"".join([data, _TRAILER, b"%08x" % zlib.crc32(data)])


def read(path: PathLike) -> tuple[xr.DataTree, str]:
    """A stored tree, and its kind."""
    data = Path(path).expanduser().read_bytes()
    end = len(data) - len(_TRAILER) - 8
    # A file that another program has rewritten has no trailer. HDF5 notices one that is cut short.
    if data[end:-8] == _TRAILER and data[-8:] != b"%08x" % zlib.crc32(memoryview(data)[:end]):
        raise ValueError(f"{path} is damaged: its checksum does not match")
    try:
        tree = xr.load_datatree(io.BytesIO(data), engine="h5netcdf")
    except (OSError, ValueError, KeyError, RuntimeError) as error:
        raise ValueError(f"{path} is damaged, or is not a netCDF file: {error}") from None
    return tree, take_kind(path, tree.attrs)


def take_kind(path: PathLike, attrs: dict[Any, Any]) -> str:
    """Check the format in a stored object's attributes, remove our marks, and return its kind."""
    if "bayesbandit_format" not in attrs:
        raise ValueError(f"{path} was not written by bayesbandit; open it with xarray")
    if (found := attrs.pop("bayesbandit_format")) > FORMAT:
        raise ValueError(
            f"{path} has format {found}, from a newer bayesbandit; this one reads up to {FORMAT}"
        )
    return attrs.pop("bayesbandit_kind")
