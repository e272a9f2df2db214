"""What long computations share: cores, BLAS threads and a progress bar."""

import os
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import ExitStack, contextmanager
from functools import cache
from itertools import islice
from typing import Any

import scipy.linalg  # noqa: F401  Loads SciPy's own BLAS, so that the controller finds it.
from numba.core.event import Listener, install_listener
from threadpoolctl import ThreadpoolController
from tqdm import tqdm

# Seconds before a bar appears, and between its updates. Each update adds to a redirected output.
_WATCHED, _REDIRECTED = {"delay": 2, "mininterval": 0.1}, {"delay": 30, "mininterval": 30}
_BLAS_LOCK, _BLAS_LIMIT, _blas_users = threading.Lock(), ExitStack(), 0


def cores() -> int:
    """The number of cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def serial_blas() -> Iterator[None]:
    """Keep BLAS on one thread: our own threads fill the cores, and sums keep their order.

    The setting belongs to the whole process, so it is restored when the last caller leaves.
    """
    global _blas_users
    with _BLAS_LOCK:
        if not _blas_users:
            _BLAS_LIMIT.enter_context(_controller().limit(limits=1, user_api="blas"))
        _blas_users += 1
    try:
        yield
    finally:
        with _BLAS_LOCK:
            _blas_users -= 1
            if not _blas_users:
                _BLAS_LIMIT.close()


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


def watched() -> bool:
    """Whether progress goes to a terminal or a notebook, and not to a file or a pipe."""
    return sys.stderr is not None and (sys.stderr.isatty() or "ipykernel" in sys.modules)


def progress_bar(total: int, label: str, unit: str, show: bool) -> tqdm:
    """A bar that appears only once the work has taken a while."""
    return tqdm(
        total=total, desc=label, unit=unit, unit_scale=total > 9999, leave=False, maxinterval=60,
        disable=not show, **(_WATCHED if watched() else _REDIRECTED),
    )  # fmt: skip


class _Notice(Listener):
    """Says "compiling" once Numba has been at it for a second."""

    TEXT, PATIENCE = "compiling, once for this installation ...", 1.0

    def __init__(self) -> None:
        self.since, self.said = time.monotonic(), False

    def on_start(self, event: Any) -> None:
        if not self.said and time.monotonic() > self.since + self.PATIENCE:
            print(self.TEXT, end="" if watched() else "\n", file=sys.stderr, flush=True)
            self.said = True

    def on_end(self, event: Any) -> None:
        """The text stays until the whole block has ended."""


@contextmanager
def compiling(show: bool = True) -> Iterator[None]:
    """Say so if the block compiles. Loading from the cache does not count."""
    notice = _Notice()
    with install_listener("numba:compile", notice) if show else ExitStack():
        yield
    if notice.said and watched():
        print("\r" + " " * len(notice.TEXT), end="\r", file=sys.stderr, flush=True)
