"""Where compiled code is kept, and which source it belongs to."""

import os
import re
import shlex
import stat
import sys
from functools import cache
from hashlib import sha256
from pathlib import Path

_ROOT = Path(__file__).parents[1]
_IMPORT = re.compile(r"^from (bayesbandit[\w.]*) import (\([^)]*|.*)", re.MULTILINE)


@cache
def source_digest(module: str) -> str:
    """A checksum of a module's source, and that of every module of ours that it leads to.

    Numba builds called kernels and constants into their caller, yet watches only the caller's
    own file. It would go on running the old code after an upgrade.
    """
    path = _ROOT.joinpath(*module.split(".")).with_suffix(".py")
    if not path.is_file():  # a package, or a name inside a module
        return ""
    source = path.read_text("utf-8")
    imported = [
        name
        for parent, names in _IMPORT.findall(source)
        for name in (parent, *(f"{parent}.{child}" for child in re.findall(r"\w+", names)))
    ]
    return sha256("".join([source, *map(source_digest, imported)]).encode()).hexdigest()[:16]


def stand_in_for_home() -> None:
    """Without a writable home, as in a container, keep caches in a private temporary folder.

    Numba, PyTensor and Matplotlib read these variables. A place that the user has set is kept.
    """
    if sys.platform == "win32" or os.access(os.path.expanduser("~"), os.W_OK):  # noqa: PTH111
        return
    import tempfile

    try:
        folder = Path(tempfile.gettempdir(), f"bayesbandit-{os.geteuid()}")
        folder.mkdir(0o700, exist_ok=True)
    except OSError:  # Nothing is writable, so kernels are compiled anew in each process.
        return
    status = folder.lstat()
    if status.st_uid != os.geteuid() or status.st_mode != stat.S_IFDIR | 0o700:
        folder = Path(tempfile.mkdtemp())  # A cache holds code, so no one else may write to it.
    os.environ.setdefault("XDG_CACHE_HOME", str(folder))
    os.environ.setdefault("MPLCONFIGDIR", str(folder / "matplotlib"))
    if "base_compiledir" not in (flags := os.environ.get("PYTENSOR_FLAGS", "")):
        os.environ["PYTENSOR_FLAGS"] = f"base_compiledir={shlex.quote(str(folder))},{flags}"
