"""(design * coefficients[block]).sum(-1) as one PyTensor operation.

PyTensor's own gradient of that expression builds a (row, term) array at every step.
"""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import grad_not_implemented, grad_undefined
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_default_op_cache_key

from bayesbandit.offline.distributions import Tensor
from bayesbandit.validate import Array


def _forward(design: Array, block: Array, coefficients: Array) -> Array:
    out = np.empty(len(block))
    for t in range(len(block)):
        b, total = block[t], 0.0
        for j in range(design.shape[1]):
            total += design[t, j] * coefficients[b, j]
        out[t] = total
    return out


def _backward(design: Array, block: Array, coefficients: Array, weight: Array) -> Array:
    out = np.zeros(coefficients.shape)
    for t in range(len(block)):
        b, w = block[t], weight[t]
        for j in range(design.shape[1]):
            out[b, j] += w * design[t, j]
    return out


class _RowDot(Op):
    __props__ = ("backward",)

    def __init__(self, backward: bool) -> None:
        self.backward = backward

    def make_node(self, *inputs: Tensor) -> Apply:
        return Apply(self, list(inputs), [pt.dmatrix() if self.backward else pt.dvector()])

    def perform(self, node: Apply, inputs: list[Array], outputs: list[list[Any]]) -> None:
        outputs[0][0] = (_backward if self.backward else _forward)(*inputs)

    def infer_shape(self, node: Apply, shapes: list[Any]) -> list[Any]:
        return [shapes[2] if self.backward else shapes[1]]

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

    return contiguous, 1  # Raise this number with any change to the loops: it keys their cache.


row_dot = _RowDot(backward=False)


def block_matvec(matrices: Tensor, vectors: Tensor, which: Tensor | None = None) -> Tensor:
    """Matrix i times vector `which[i]`, by default vector i. The matrices are data."""
    count, height, width = matrices.shape
    which = pt.arange(count) if which is None else which
    block = which[pt.arange(count * height) // height]
    return row_dot(matrices.reshape((-1, width)), block, vectors).reshape((count, height))
