"""What long computations share: cores, BLAS threads and a progress bar."""

import os
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import AbstractContextManager
from functools import cache
from itertools import islice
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


def completed[K, R](
    executor: Executor, tasks: Iterable[tuple[K, Callable[[], R]]], window: int
) -> Generator[tuple[K, R]]:
    """Each task's key and result as it ends, with at most `window` tasks handed over at a time."""
    waiting = iter(tasks)
    busy: dict[Future[R], K] = {}
    try:
        while True:
            busy |= {
                executor.submit(task): key for key, task in islice(waiting, window - len(busy))
            }
            if not busy:
                return
            # Waiting with a timeout lets Ctrl-C through on every platform.
            for done in wait(busy, 0.1, FIRST_COMPLETED).done:
                yield busy.pop(done), done.result()
    finally:
        for future in busy:
            future.cancel()


def progress_bar(total: int, label: str, unit: str, show: bool) -> tqdm:
    """A bar that appears only once the work has taken two seconds."""
    return tqdm(
        total=total, desc=label, unit=unit, unit_scale=total > 9999, delay=2, leave=False,
        disable=not show,
    )  # fmt: skip
