"""Each row's data times its own arm's coefficients, as one PyTensor operation.

PyTensor's own gradient of (design * coefficients[block]).sum(-1) builds
a (row, term) array at every step.
"""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import grad_not_implemented, grad_undefined
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_default_op_cache_key

from bayesbandit.caches import source_digest
from bayesbandit.offline.priors import Tensor
from bayesbandit.validate import Array


def _forward(matrices: Array, which: Array, vectors: Array) -> Array:
    count, height, width = matrices.shape
    out = np.empty((count, height))
    for t in range(count):
        b = which[t]
        for i in range(height):
            total = 0.0
            for j in range(width):
                total += matrices[t, i, j] * vectors[b, j]
            out[t, i] = total
    return out


def _backward(matrices: Array, which: Array, vectors: Array, weight: Array) -> Array:
    count, height, width = matrices.shape
    out = np.zeros(vectors.shape)
    for t in range(count):
        b = which[t]
        for i in range(height):
            w = weight[t, i]
            for j in range(width):
                out[b, j] += w * matrices[t, i, j]
    return out


class _RowDot(Op):
    __props__ = ("backward",)

    def __init__(self, backward: bool) -> None:
        self.backward = backward

    def make_node(self, *inputs: Tensor) -> Apply:
        return Apply(self, list(inputs), [pt.dmatrix()])

    def perform(self, node: Apply, inputs: list[Array], outputs: list[list[Any]]) -> None:
        outputs[0][0] = (_backward if self.backward else _forward)(*inputs)

    def infer_shape(self, node: Apply, shapes: list[Any]) -> list[Any]:
        return [shapes[2] if self.backward else shapes[0][:2]]

    def pullback(
        self, inputs: list[Tensor], outputs: Any, cotangents: list[Tensor]
    ) -> list[Tensor]:
        return [
            grad_not_implemented(self, 0, inputs[0]),
            grad_undefined(self, 1, inputs[1]),
            _RowDot(backward=True)(*inputs, cotangents[0]),
        ]


@register_funcify_default_op_cache_key(_RowDot)
def _compile(op: _RowDot, node: Apply, **options: Any) -> tuple[Any, int]:
    loops = numba_njit(_backward if op.backward else _forward)

    # PyTensor types every array as strided, and loops over those are not vectorised.
    @numba_njit
    def contiguous(design: Array, block: Array, coefficients: Array, *rest: Array) -> Array:
        return loops(np.ascontiguousarray(design), block, np.ascontiguousarray(coefficients), *rest)

    return contiguous, int(source_digest(__name__), 16)  # The number keys PyTensor's cache.


def block_matvec(matrices: Tensor, vectors: Tensor, which: Tensor | None = None) -> Tensor:
    """Matrix i times vector `which[i]`, by default vector i. The matrices are data."""
    which = pt.arange(matrices.shape[0]) if which is None else which
    return _RowDot(backward=False)(matrices, which, vectors)


def matvec(matrix: Tensor, vector: Tensor) -> Tensor:
    """matrix @ vector, for a matrix that is data."""
    return block_matvec(matrix[None], vector.reshape((1, -1)))[0]


def row_dot(design: Tensor, block: Tensor, coefficients: Tensor) -> Tensor:
    """(design * coefficients[block]).sum(-1)."""
    return block_matvec(design[:, None], coefficients, block)[:, 0]
