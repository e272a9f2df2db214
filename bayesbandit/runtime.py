"""What long computations share: cores, BLAS threads and a progress bar."""

import os
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import scipy.linalg  # noqa: F401  Loads SciPy's own BLAS, so that the controller finds it.
from threadpoolctl import ThreadpoolController
from tqdm import tqdm


def cores() -> int:
    """The number of cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()


def serial_blas() -> AbstractContextManager[Any]:
    """Keep BLAS on one thread: our own threads fill the cores, and sums keep their order."""
    return _controller().limit(limits=1, user_api="blas")


def progress_bar(total: int, label: str, unit: str, show: bool) -> tqdm:
    """A bar that appears only once the work has taken two seconds."""
    return tqdm(
        total=total, desc=label, unit=unit, unit_scale=total > 9999, delay=2, leave=False,
        disable=not show,
    )  # fmt: skip
