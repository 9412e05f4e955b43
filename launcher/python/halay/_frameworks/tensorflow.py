"""Runs halay's operations from TensorFlow: eagerly, in a `tf.function`, or in a session's graph.

A graph calls Python ops on host memory, so nothing is compiled against TensorFlow.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, cast

import numpy as np
import tensorflow as tf

from halay._framework import F, Spec, Start
from halay._handles import PendingOperation

#: If XLA meets an op that was traced outside it, its error message shows the op's name.
_OP_NAME = "halay_needs_jit_compile_False"
#: The latest operation that a graph has submitted under each name.
_submitted: dict[str, PendingOperation] = {}


def unconverted(function: F) -> F:
    return cast(F, tf.autograph.experimental.do_not_convert(function))


def is_tracing() -> bool:
    return not tf.executing_eagerly()


def spec_of(tensor: Any) -> Spec:
    return tensor.dtype.name, None if tensor.shape.rank is None else tensor.shape.as_list()


def get_random_state() -> None:
    return None


def set_random_state(state: None) -> None:
    pass


def sum(tensor: Any) -> Any:
    return tf.reduce_sum(tensor)


def to_dense(gradient: Any) -> Any:
    return tf.convert_to_tensor(gradient)


def zeros_like(variable: Any) -> Any:
    return tf.zeros_like(variable)


def is_sparse(gradient: Any) -> bool:
    return isinstance(gradient, tf.IndexedSlices)


def entries_of(gradient: Any, variable: Any) -> tuple[Any, Any]:
    if gradient is None:
        return tf.zeros([0, *variable.shape[1:]], variable.dtype), tf.zeros([0], tf.int64)
    return gradient.values, tf.cast(gradient.indices, tf.int64)


def from_entries(values: Any, indices: Any, like: Any) -> Any:
    if is_sparse(like):
        return tf.IndexedSlices(values, tf.cast(indices, like.indices.dtype), like.dense_shape)
    return tf.IndexedSlices(values, indices, tf.shape(like, tf.int64))


def call(
    start: Start, tensors: Sequence[Any], specs: Sequence[Spec], name: Any = None
) -> list[Any]:
    return _named_call(start, tensors, specs, name)[1:]


def with_gradient(
    start: Start,
    tensors: Sequence[Any],
    specs: Sequence[Spec],
    name: Any,
    backward: Callable[[list[Any], list[Any], Any], list[Any]],
) -> list[Any]:
    used_name, *results = _named_call(start, list(map(tf.stop_gradient, tensors)), specs, name)
    if not any(tensor.dtype.is_floating or tensor.dtype.is_complex for tensor in tensors):
        return results

    def gradient_of(*gradients: Any) -> list[Any]:
        # TensorFlow runs a backward pass in no fixed order, so its operations need names.
        given = [
            tf.zeros_like(result) if gradient is None else to_dense(gradient)
            for gradient, result in zip(gradients, results, strict=True)
        ]
        suffix = ".gradient"
        if not tf.compat.v1.executing_eagerly_outside_functions():
            with tf.init_scope():  # One run of a session may take several gradients of an op.
                suffix = "." + tf.compat.v1.get_default_graph().unique_name("gradient")
        return backward(given, results, used_name + suffix)

    attach = tf.custom_gradient(lambda *_: (list(map(tf.identity, results)), gradient_of))
    return list(attach(*tensors))


def in_order(function: Callable[..., Any], inputs: Sequence[Any], dtypes: Sequence[Any]) -> Any:
    """Adds a Python op to the graph. In a `tf.function`, such ops run in program order."""
    if not tf.compat.v1.executing_eagerly_outside_functions():
        return _python_op(function, inputs, dtypes)
    # TensorFlow orders nested functions and conditionals only by the variables that they write.
    order = _order_variable()
    with tf.control_dependencies([order.assign_add(0, read_value=False)]):
        outputs = _python_op(function, inputs, dtypes)
    with tf.control_dependencies(outputs):
        order.assign_add(0, read_value=False)
    return outputs


@functools.cache
def _order_variable() -> Any:
    def create() -> Any:
        with tf.device("/CPU:0"):
            return tf.Variable(0, trainable=False, dtype=tf.int64, name=_OP_NAME)

    # A `tf.function` refuses new variables after its first trace, but only on the tracing thread.
    with ThreadPoolExecutor(1) as other_thread:
        return other_thread.submit(create).result()


def _python_op(
    function: Callable[..., Any],
    inputs: Sequence[Any],
    dtypes: Sequence[Any],
    stateful: bool = True,
) -> list[Any]:
    if tf.__internal__.get_enclosing_xla_context() is not None:
        raise RuntimeError(
            "XLA cannot compile halay's collectives. Give jit_compile=False to model.compile(), "
            "or to the tf.function that calls halay; a function within it that calls no "
            "collective may keep jit_compile=True"
        )
    return list(tf.numpy_function(function, list(inputs), list(dtypes), stateful, _OP_NAME))


def _named_call(
    start: Start, tensors: Sequence[Any], specs: Sequence[Spec], name: Any
) -> list[Any]:
    """Returns the name under which the operation has run, and then its results."""
    if any(tensor.dtype == tf.string for tensor in tensors):
        raise ValueError("a tensor of strings holds no numbers; send it as an object")
    if not is_tracing():
        # Unlike `numpy()`, `asarray` makes no copy, but it fails on a scalar of bfloat16.
        arrays = [np.asarray(each if each.ndim else each.numpy()) for each in tensors]
        pending = start(arrays, name)
        return [pending.name, *map(tf.convert_to_tensor, pending.result())]

    if not tf.is_tensor(name) and not tf.compat.v1.executing_eagerly_outside_functions():
        # A session runs its ops in any order, so each takes a name from its place in the graph.
        with tf.init_scope():
            name = tf.compat.v1.get_default_graph().unique_name(name or "halay")

    def finish(pending: PendingOperation) -> list[Any]:
        return [pending.name, *pending.result()]

    dtypes = [tf.string, *(tf.as_dtype(dtype) for dtype, _ in specs)]
    if name is None:
        # Unnamed operations are matched by their order, so each may block until it has ended.
        outputs = in_order(
            lambda *values: finish(start(list(map(np.asarray, values)), None)), tensors, dtypes
        )
    else:
        outputs = _SplitCall(start, finish).add_to_graph(name, tensors, dtypes)
    for output, (_, shape) in zip(outputs, [("string", []), *specs], strict=True):
        output.set_shape(shape)
    return list(outputs)


class _SplitCall:
    """A named operation in a graph, as three ops: submit, wait and collect.

    Ranks may reach named operations in different orders. A blocking op would hold back the later
    ones, and TensorFlow may have a single thread for them all. So the wait is an iterator's
    `get_next`, which has its own thread, and which no later op follows unless it needs the result.
    """

    def __init__(self, start: Start, finish: Callable[[PendingOperation], list[Any]]) -> None:
        self._start = start
        self._finish = finish
        self._tickets = itertools.count()
        self._pending: dict[int, PendingOperation] = {}

    def add_to_graph(self, name: Any, tensors: Sequence[Any], dtypes: list[Any]) -> list[Any]:
        [ticket] = in_order(self._submit, [tf.convert_to_tensor(name), *tensors], [tf.int64])
        waits = self._waiting_iterator()
        with tf.control_dependencies([ticket]):
            waited = waits.get_next()
        outputs = _python_op(self._collect, [ticket, waited], dtypes, stateful=False)
        if tf.inside_function():
            # This keeps TensorFlow from pruning `_collect` when the results are unused.
            with tf.control_dependencies(outputs):
                waits.get_next()
        return outputs

    def _waiting_iterator(self) -> Any:
        options = tf.data.Options()
        options.threading.private_threadpool_size = 1
        options.autotune.enabled = False
        options.experimental_optimization.apply_default_optimizations = False
        options.experimental_optimization.inject_prefetch = False
        wait = unconverted(lambda _: tf.numpy_function(self._wait, [], tf.bool))
        with tf.init_scope(), tf.control_dependencies(None), tf.device("/CPU:0"):
            # The iterator does not keep the dataset's Python op alive.
            self._waits = tf.data.Dataset.from_tensors(0).repeat().map(wait).with_options(options)
            return tf.compat.v1.data.make_one_shot_iterator(self._waits)

    def _submit(self, name: Any, *values: Any) -> np.int64:
        text = np.asarray(name).item().decode()
        # A graph may use one name twice, but two running operations cannot share it.
        if earlier := _submitted.get(text):
            earlier.wait()
        ticket = next(self._tickets)
        _submitted[text] = self._pending[ticket] = self._start(list(map(np.asarray, values)), text)
        return np.int64(ticket)

    def _wait(self) -> bool:
        for pending in list(self._pending.values()):
            pending.wait()
        return True

    def _collect(self, ticket: Any, _: Any) -> list[Any]:
        pending = self._pending.pop(int(ticket))
        if _submitted.get(name := str(pending.given_name)) is pending:
            del _submitted[name]
        return self._finish(pending)
