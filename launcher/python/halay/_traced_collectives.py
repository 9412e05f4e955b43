"""The collectives, with Horovod's gradients, for a framework that may be tracing a graph.

A process set's channel is looked up when an operation runs, since a graph may outlive an `init`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from halay import _operations
from halay._compression import Compression, Compressor
from halay._framework import Framework, Spec
from halay._handles import PendingOperation
from halay._job import current_job
from halay._operations import ReduceOp, Reduction
from halay._process_set import ProcessSet, membership_in


def _with_rows(spec: Spec, rows: int | None) -> Spec:
    dtype, shape = spec
    return dtype, None if shape is None else [rows, *shape[1:]]


def _tensors_then_counts(results: list[tuple[Any, list[int]]]) -> list[Any]:
    return [tensor for tensor, _ in results] + [np.array(rows, np.int32) for _, rows in results]


class TracedCollectives:
    def __init__(self, framework: Framework, process_set: ProcessSet) -> None:
        self._framework = framework
        self._set = process_set
        self._member = membership_in(process_set)

    def allreduce(
        self,
        tensors: Sequence[Any],
        name: Any,
        reduction: Reduction,
        compression: Compressor = Compression.none,
    ) -> list[Any]:
        def start(values: list[Any], name: str | None) -> PendingOperation:
            return _operations.allreduce(membership_in(self._set), values, name, reduction, False)

        sent, contexts = zip(*map(compression.compress, tensors), strict=True)
        results = self._framework.with_gradient(
            start,
            sent,
            list(map(self._framework.spec_of, sent)),
            name,
            lambda gradients, _, name: self.allreduce(gradients, name, reduction),
        )
        return list(map(compression.decompress, results, contexts))

    def allgather(self, tensors: Sequence[Any], name: Any) -> list[Any]:
        count, rank = len(tensors), self._member.rank
        specs = list(map(self._framework.spec_of, tensors))

        def start(values: list[Any], name: str | None) -> PendingOperation:
            member = membership_in(self._set)
            return _operations.allgather(member, values, name, _tensors_then_counts)

        def backward(gradients: list[Any], results: list[Any], name: Any) -> list[Any]:
            means = self.allreduce(gradients[:count], name, Reduction())
            own = []
            for mean, rows, (_, shape) in zip(means, results[count:], specs, strict=True):
                begin = self._framework.sum(rows[:rank])
                own.append(mean[begin] if shape == [] else mean[begin : begin + rows[rank]])
            return own

        counts: list[Spec] = [("int32", [self._member.size])] * count
        gathered = [_with_rows(spec, None) for spec in specs]
        results = self._framework.with_gradient(start, tensors, gathered + counts, name, backward)
        return results[:count]

    def broadcast(self, tensors: Sequence[Any], root_rank: int, name: Any) -> list[Any]:
        _operations.require_member(self._member, root_rank)
        is_root = current_job().rank == root_rank

        def start(values: list[Any], name: str | None) -> PendingOperation:
            member = membership_in(self._set)
            return _operations.grouped_broadcast(member, values, root_rank, name, False, list)

        def backward(gradients: list[Any], _: list[Any], name: Any) -> list[Any]:
            # With plain zeros, a graph would prune the allreduce on all ranks but the root.
            return [mean * int(is_root) for mean in self.allreduce(gradients, name, Reduction())]

        specs = list(map(self._framework.spec_of, tensors))
        return self._framework.with_gradient(start, tensors, specs, name, backward)

    def alltoall(self, tensor: Any, splits: Any, name: Any) -> list[Any]:
        """Returns the received rows, and how many came from each rank."""
        given = [tensor] if splits is None else [tensor, splits]

        def start(values: list[Any], name: str | None) -> PendingOperation:
            rows = None if splits is None else values[1]
            member = membership_in(self._set)
            return _operations.alltoall(member, values[0], rows, name, _tensors_then_counts)

        def backward(gradients: list[Any], results: list[Any], name: Any) -> list[Any]:
            return [self.alltoall(gradients[0], results[1], name)[0], None][: len(given)]

        specs = [_with_rows(self._framework.spec_of(tensor), None), ("int32", [self._member.size])]
        return self._framework.with_gradient(start, given, specs, name, backward)

    def reducescatter(
        self, tensors: Sequence[Any], name: Any, reduction: Reduction, compression: Compressor
    ) -> list[Any]:
        member = self._member
        factor = reduction.prescale * reduction.postscale
        factor *= member.size if reduction.op == ReduceOp.Sum else 1

        def start(values: list[Any], name: str | None) -> PendingOperation:
            member = membership_in(self._set)
            return _operations.reducescatter(member, values, name, reduction, list)

        def own_spec(tensor: Any) -> Spec:
            spec = self._framework.spec_of(tensor)
            rows = spec[1][0] if spec[1] else None
            shares = None if rows is None else _operations.row_shares(rows, member.size)
            return _with_rows(spec, shares[member.rank] if shares else None)

        sent, contexts = zip(*map(compression.compress, tensors), strict=True)
        results = self._framework.with_gradient(
            start,
            sent,
            list(map(own_spec, sent)),
            name,
            lambda parts, _, name: self.allgather([part * factor for part in parts], name),
        )
        return list(map(compression.decompress, results, contexts))
