"""Hand nutpie a compiled log density as a C function, so that chains run without the GIL.

This does what `nutpie.compile_pymc_model` does, but for any shapes and in a form that Numba can
cache.
"""

from collections.abc import Callable
from functools import cache, partial
from hashlib import sha256
from itertools import batched
from typing import Any

import numba
import numpy as np
from numba import types
from nutpie.compile_pymc import CompiledPyMCModel
from pytensor.link.numba.cache import CACHED_SRC_FUNCTIONS, compile_numba_function_src

from bayesbandit.compiled import cached
from bayesbandit.validate import Array

LONGEST_TUPLE = 20  # Numba cannot compile a call or a tuple that spells out more than 30 items.
_DOUBLES = types.CPointer(types.float64)

# `memory` is a run of 8-byte words: its length, each array's start, end and shape, and then the
# arrays. A positive status makes nutpie treat the step as a divergence.
_DENSITY = """
def density(size, point, gradient, logp, memory):
    length = carray(memory, 1, int64)[0]
    ints, floats = carray(memory, length, int64), carray(memory, length, float64)
    arguments = (carray(point, size),) + {arguments}
    try:
        result = compiled(*arguments)
    except Exception:
        return 1
    logp[0] = result[0].item()
    finite = isfinite(logp[0])
    for i in range(size):
        gradient[i] = result[1][i]
        finite &= isfinite(gradient[i])
    return 0 if finite else 1
"""


def model(compiled: Any, arguments: list[Array], size: int, start: Callable[[int], Array]) -> Any:
    """What `nutpie.sample` needs, for `compiled(point, *arguments)` giving (logp, gradient, ...).

    The trace's one variable is the point itself.
    """
    header, first = [], 1 + sum(2 + array.ndim for array in arguments)
    for array in arguments:
        header += [first, first + array.size, *array.shape]
        first += array.size
    words = (array.reshape(-1).view(np.int64) for array in arguments)
    return CompiledPyMCModel(
        compiled_logp_func=_density(compiled, tuple((a.dtype.kind, a.ndim) for a in arguments)),
        compiled_expand_func=_copier(),
        initial_point_func=start,
        user_data=np.concatenate([[first, *header], *words]),
        shape_info=(["point"], [slice(size)], [(size,)]),
        n_expanded=size,
        _n_dim=size,
        _shapes={"point": (size,)},
        _coords={},
        dims={},
        shared_data={},
        shared_var_keys={},
        logp_func=None,
        expand_func=None,
    )


@cache
def _density(compiled: Any, kinds: tuple[tuple[str, int], ...]) -> Any:
    arguments, at = [], 1
    for kind, ndim in kinds:
        shape = "".join(f"ints[{at + 2 + axis}], " for axis in range(ndim))
        words = {"i": "ints", "f": "floats"}[kind]
        arguments.append(f"{words}[ints[{at}]:ints[{at + 1}]].reshape(({shape}))")
        at += 2 + ndim
    source = _DENSITY.format(
        arguments=" + ".join(f"({', '.join(g)},)" for g in batched(arguments, LONGEST_TUPLE))
    )
    key = CACHED_SRC_FUNCTIONS.get(compiled.py_func)
    key = key and sha256((key + source).encode()).hexdigest()
    names = {"carray": numba.carray, "int64": np.int64, "float64": np.float64}
    names |= {"isfinite": np.isfinite, "compiled": compiled, "__name__": __name__}
    function = compile_numba_function_src(source, "density", names, cache_key=key)
    signature = types.int64(types.int64, _DOUBLES, _DOUBLES, _DOUBLES, types.voidptr)
    return numba.cfunc(signature, cache=key is not None)(function)


def _copy(size: int, expanded: int, point: Any, out: Any, memory: Any) -> int:
    for i in range(size):
        out[i] = point[i]
    return 0


@cache
def _copier() -> Any:
    signature = types.int64(types.int64, types.int64, _DOUBLES, _DOUBLES, types.voidptr)
    return cached(partial(numba.cfunc, signature), _copy)
