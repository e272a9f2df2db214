"""Read a posterior that any system has saved."""

import json
import zipfile
from pathlib import Path

import numpy as np
import xarray as xr

from bayesbandit.errors import InputError
from bayesbandit.online.beliefs.approximation import Approximation


def read_posterior(path: Path) -> Approximation:
    """From netCDF, with the variables of `Approximation.from_dataset`; or from JSON or .npz, with
    `mean` and `cov`, and any of `link`, `dof`, `arms` and `features`."""
    path, suffix = path.expanduser(), path.suffix.lower()
    if suffix not in (".nc", ".json", ".npz"):
        raise InputError(f"a posterior's file must be .nc, .json or .npz, but this is {path.name}")
    try:
        if suffix == ".nc":
            return Approximation.from_dataset(xr.load_dataset(path, engine="h5netcdf"))
        if suffix == ".json":
            entries = dict(json.loads(path.read_bytes()))
        else:
            with np.load(path, allow_pickle=False) as arrays:
                entries = {name: values.tolist() for name, values in arrays.items()}
        if unknown := set(entries) - {"mean", "cov", "link", "dof", "arms", "features"}:
            raise InputError(f"{min(unknown)!r} is not an entry that a posterior has")
        labels = {dim: entries.pop(f"{dim}s", None) for dim in ("arm", "feature")}
        if labels := {dim: values for dim, values in labels.items() if values is not None}:
            dims = ("arm", "feature")[-np.ndim(entries["mean"]) :]
            entries["mean"] = xr.DataArray(entries["mean"], labels, dims)
        return Approximation(**entries)
    except (ValueError, TypeError, KeyError, OSError, zipfile.BadZipFile) as error:
        raise InputError(f"{path.name} cannot be read as a posterior: {error}") from None
