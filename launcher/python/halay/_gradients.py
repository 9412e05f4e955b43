"""Reduces the list of gradients that a TensorFlow tape or a Keras optimizer has."""

import enum
import math
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from halay import _operations
from halay._adapter_registry import adapter_of
from halay._exchange import Exchange, plan_buckets
from halay._framework import Framework, SparseFramework
from halay._handles import PendingOperation
from halay._job import current_job
from halay._operations import ReduceOp, Reduction
from halay._process_set import membership_in


class _Form(enum.IntEnum):
    """Where ranks differ, they all send a gradient in the highest form that any of them has."""

    ABSENT = 0
    SPARSE = 1
    DENSE = 2


class GradientReducer:
    """Reduces gradients, which the ranks match by their position in the list."""

    def __init__(self, framework: Framework, exchange: Exchange, scales_local: bool) -> None:
        self.exchange = exchange
        self._framework = framework
        self._scales_local = scales_local
        self._local: dict[int, Any] = {}

    @property
    def local_variables(self) -> list[Any]:
        return list(self._local.values())

    def add_local(self, variable: Any) -> None:
        """Keeps this variable's gradient on its rank, as for a layer that is split among ranks."""
        self._local[id(variable)] = variable

    def is_local(self, variable: Any) -> bool:
        return id(variable) in self._local

    def reduce(self, gradients: Sequence[Any], variables: Sequence[Any]) -> list[Any]:
        """Returns the reduced gradients. One that no rank has stays None."""
        self.exchange.require_registered()
        results = list(gradients)
        member = self.exchange.member
        if member is None:
            return results
        shared = []
        for index, (gradient, variable) in enumerate(zip(gradients, variables, strict=True)):
            if not self.is_local(variable):
                shared.append(index)
            elif gradient is not None and self._scales_local:
                results[index] = scaled(self._framework, gradient, 1 / member.size)
        forms = self._agree_on_forms([self._form_of(gradients[index]) for index in shared])
        for form, reduce in (_Form.DENSE, self._reduce_dense), (_Form.SPARSE, self._reduce_sparse):
            places = [place for place, each in enumerate(forms) if each == form]
            pairs = [(gradients[shared[place]], variables[shared[place]]) for place in places]
            for place, result in zip(places, reduce(pairs, places) if pairs else [], strict=True):
                results[shared[place]] = result
        return results

    def _form_of(self, gradient: Any) -> int:
        if gradient is None:
            return _Form.ABSENT
        is_sparse = self._framework.is_sparse(gradient) and not self.exchange.sparse_as_dense
        return _Form.SPARSE if is_sparse else _Form.DENSE

    def _agree_on_forms(self, own: list[int]) -> list[int]:
        """A graph fixes which gradients exist. If its ranks differ, the exchange itself fails."""
        if self._framework.is_tracing():
            return own
        member = membership_in(self.exchange.process_set)
        given = [np.array(own, np.int8)]
        highest = _operations.allreduce(member, given, "forms", Reduction(ReduceOp.Max), True)
        return list(highest.result()[0])

    def _reduce_dense(self, pairs: list[tuple[Any, Any]], places: list[int]) -> list[Any]:
        framework, compression = self._framework, self.exchange.compression
        compressed = [
            compression.compress(
                framework.zeros_like(variable) if gradient is None else framework.to_dense(gradient)
            )
            for gradient, variable in pairs
        ]
        sent = [tensor for tensor, _ in compressed]
        received = framework.call(
            lambda values, name: _start_fused(self.exchange, values, places, name or "gradients"),
            sent,
            list(map(framework.spec_of, sent)),
        )
        return [
            compression.decompress(tensor, context)
            for tensor, (_, context) in zip(received, compressed, strict=True)
        ]

    def _reduce_sparse(self, pairs: list[tuple[Any, Any]], places: list[int]) -> list[Any]:
        framework = cast(SparseFramework, self._framework)
        return reduce_sparse(framework, self.exchange, pairs, None, f" for gradients {places}")


def scaled(framework: Framework, gradient: Any, factor: float) -> Any:
    if not framework.is_sparse(gradient):
        return gradient * factor
    framework = cast(SparseFramework, framework)
    values, indices = framework.entries_of(gradient, None)
    return framework.from_entries(values * factor, indices, gradient)


def reduce_sparse(
    framework: SparseFramework,
    exchange: Exchange,
    pairs: Sequence[tuple[Any, Any]],
    name: Any,
    signature_suffix: str = "",
) -> list[Any]:
    """Reduces sparse gradients, each given with its variable, by gathering all ranks' entries."""
    reduction = exchange.reduction
    if reduction.op not in (ReduceOp.Sum, ReduceOp.Average):
        raise ValueError(f"{reduction.op.name} of sparse gradients needs sparse_as_dense=True")
    member = membership_in(exchange.process_set)
    factor = reduction.prescale * reduction.postscale
    factor /= member.size if reduction.op == ReduceOp.Average else 1

    def start(values: list[Any], name: str | None) -> PendingOperation:
        return _operations.allgather(
            membership_in(exchange.process_set),
            values,
            name,
            lambda gathered: [tensor for tensor, _ in gathered],
            f" {reduction}{signature_suffix}",
        )

    sent = [part for pair in pairs for part in framework.entries_of(*pair)]
    specs = [
        (dtype, None if shape is None else [None, *shape[1:]])
        for dtype, shape in map(framework.spec_of, sent)
    ]
    parts = framework.call(start, sent, specs, name)
    return [
        framework.from_entries(
            values if factor == 1 else values * factor,
            indices,
            variable if gradient is None else gradient,
        )
        for values, indices, (gradient, variable) in zip(
            parts[::2], parts[1::2], pairs, strict=True
        )
    ]


def _start_fused(
    exchange: Exchange, gradients: list[Any], places: list[int], name: str
) -> PendingOperation:
    """Submits one allreduce, in which small gradients are joined into buckets."""
    adapter = adapter_of(gradients[0])
    shapes = [list(gradient.shape) for gradient in gradients]
    sizes = list(map(math.prod, shapes))
    # Adasum's result depends on where one tensor ends.
    limit = 0 if exchange.reduction.op == ReduceOp.Adasum else current_job().settings.bucket_bytes
    buckets = plan_buckets(
        (
            (size * adapter.element_bytes(each), each.dtype, adapter.gpu_of(each) is not None)
            for size, each in zip(sizes, gradients, strict=True)
        ),
        limit,
    )

    def split(reduced: list[Any]) -> list[Any]:
        results: list[Any] = [None] * len(gradients)
        for bucket, flat in zip(buckets, reduced, strict=True):
            begin = 0
            for index in bucket:
                results[index] = flat[begin : begin + sizes[index]].reshape(shapes[index])
                begin += sizes[index]
        return results

    return _operations.allreduce(
        membership_in(exchange.process_set),
        [adapter.concatenate([gradients[index] for index in bucket]) for bucket in buckets],
        name,
        exchange.reduction,
        True,
        split,
        " for gradients " + ", ".join(map("{} {}".format, places, shapes)),
    )
