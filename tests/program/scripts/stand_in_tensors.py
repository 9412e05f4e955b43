"""Runs collectives on the CUDA stand-ins, with a TensorAdapter for arrays in their memory."""

import ctypes
import os
import sys
import time
import types
import weakref
from pathlib import Path

import numpy as np

import halay.numpy as hvd
from halay import _adapter_registry, _numpy_adapter
from jobs import eventually

cuda = ctypes.CDLL(sys.argv[1])
hvd.init()
RANK, SIZE = hvd.rank(), hvd.size()
TO_DEVICE, TO_HOST, DLPACK_CUDA = 1, 2, 2
cuda.cudaSetDevice(RANK)


def new_stream():
    made = ctypes.c_void_p()
    cuda.cudaStreamCreateWithPriority(ctypes.byref(made), 1, 0)
    return made


stream, event = new_stream(), ctypes.c_void_p()
cuda.cudaEventCreateWithFlags(ctypes.byref(event), 2)
capsule_pointer = ctypes.pythonapi.PyCapsule_GetPointer
capsule_pointer.restype, capsule_pointer.argtypes = (
    ctypes.c_void_p,
    [ctypes.py_object, ctypes.c_char_p],
)


class Header(ctypes.Structure):
    _fields_ = [("data", ctypes.c_void_p), ("device", ctypes.c_int), ("number", ctypes.c_int)]


def copy(target, source, size, direction):
    arguments = ctypes.c_void_p(target), ctypes.c_void_p(source), ctypes.c_size_t(size)
    assert cuda.cudaMemcpyAsync(*arguments, direction, stream) == 0


def wait_for(queue):
    """Waits for one stream alone. Its work may need other ranks, which can be far behind."""
    cuda.cudaEventRecord(event, queue)
    eventually(lambda: cuda.cudaEventQuery(event) == 0, seconds=60)


def release_streams():
    """Ends the GPU's pause. The last rank is late, so that the others have to wait for it."""
    if RANK == SIZE - 1:
        time.sleep(0.2)
    cuda["_ZN5halay8stand_in15release_streamsEv"]()


class GpuArray:
    """An array whose upload is only queued, so a collective must wait for the stream to read it."""

    def __init__(self, values):
        self.values = values
        self.shape, self.dtype, self.ndim = values.shape, values.dtype, values.ndim
        self.address = self.upload()

    def __len__(self):
        return len(self.values)

    def upload(self):
        size = ctypes.c_size_t(self.values.nbytes)
        address, pinned = ctypes.c_void_p(), ctypes.c_void_p()
        cuda.cudaMalloc(ctypes.byref(address), size)
        cuda.cudaHostAlloc(ctypes.byref(pinned), size, 0)
        ctypes.memmove(pinned, self.values.ctypes.data, size.value)
        copy(address.value, pinned.value, size.value, TO_DEVICE)
        return address.value

    def tolist(self):
        result = np.empty_like(self.values)
        copy(result.ctypes.data, self.address, result.nbytes, TO_HOST)
        wait_for(stream)
        return result.tolist()


def export(work, channel, as_bytes):
    cuda.cudaEventRecord(event, stream)
    cuda.cudaStreamWaitEvent(ctypes.c_void_p(channel.stream(RANK)), event, 0)
    capsule = _numpy_adapter.export(work.values, channel, as_bytes).__dlpack__()
    header = Header.from_address(capsule_pointer(capsule, b"dltensor"))
    header.data, header.device, header.number = work.address, DLPACK_CUDA, RANK
    return capsule


adapter = types.SimpleNamespace(**vars(_numpy_adapter))
adapter.export = export
adapter.empty = lambda like, shape: GpuArray(np.full(shape, np.nan, like.dtype))
adapter.current_stream = lambda _: stream.value
adapter.gpu_of = lambda _: RANK
adapter.contiguous = lambda tensor, *_: tensor
adapter.element_bytes = lambda tensor: tensor.dtype.itemsize
_adapter_registry.register_adapter(GpuArray, adapter)


def on_gpu(values):
    return GpuArray(np.array(values, dtype=np.float32))


def check_that_the_host_runs_ahead():
    """Submits operations while the GPU is paused, which the host must neither wait for nor undo."""
    hold = cuda["_ZN5halay8stand_in18hold_other_streamsERKNS0_6StreamE"]
    trace = Path(os.environ["HALAY_STAND_IN_TRACE"])
    assert hvd.allgather(on_gpu([RANK])).tolist() == list(range(SIZE))
    arrays = [on_gpu([RANK + number]) for number in range(4)]
    targets = [adapter.empty(array, [SIZE]) for array in arrays]
    adapter.empty = lambda *_: targets.pop()
    before, last_input = trace.read_text(), weakref.ref(arrays[-1].values)
    hold(ctypes.byref(event))  # This is no stream, so all streams pause.
    results = [hvd.allgather(hvd.allreduce_(arrays.pop(), op=hvd.Sum)) for _ in range(4)]
    assert trace.read_text() == before, "an operation allocated, freed or blocked"
    assert last_input() is None, "a tensor outlives its use on its own stream"
    release_streams()
    assert [each.tolist() for each in results] == [[total + SIZE * n] * SIZE for n in (3, 2, 1, 0)]

    # The tensor's own stream does not wait here, so its memory must not be reused yet.
    other, array = new_stream(), on_gpu([1])
    values = weakref.ref(array.values)
    hold(ctypes.byref(event))
    streams = iter([stream.value])
    adapter.current_stream = lambda _: next(streams, other.value)
    hvd.allreduce_(array, op=hvd.Sum)
    del array
    assert values() is not None
    release_streams()
    wait_for(other)
    hvd.barrier()
    assert values() is None


total = sum(range(SIZE))
if sys.argv[2:] == ["runs ahead"]:
    check_that_the_host_runs_ahead()
    sys.exit()
if sys.argv[2:] == ["sums"]:
    for _ in range(30):
        print(hvd.allreduce_(on_gpu([1]), op=hvd.Sum).tolist(), flush=True)
    sys.exit()
first, second = on_gpu([RANK, 1]), on_gpu([2, RANK, 0])
pairs = [("first", first), ("second", second)][:: 1 if RANK % 2 else -1]
for handle in [hvd.allreduce_async_(array, name=name, op=hvd.Sum) for name, array in pairs]:
    hvd.synchronize(handle)
assert (first.tolist(), second.tolist()) == ([total, SIZE], [2 * SIZE, total, 0])
assert hvd.broadcast_(on_gpu([RANK]), 1).tolist() == [1]
gathered = [rank for rank in range(SIZE) for _ in range(rank + 1)]
assert hvd.allgather(on_gpu([RANK] * (RANK + 1))).tolist() == gathered
dealt = hvd.alltoall(on_gpu([10 * RANK + peer for peer in range(SIZE)]))
assert dealt.tolist() == [10 * peer + RANK for peer in range(SIZE)]
# These process sets overlap, and each rank submits their operations in a different order.
sets = [hvd.add_process_set(ranks) for ranks in ([0, 1], [1, 2], [0, 2])] + [hvd.global_process_set]
for _ in range(10):
    arrays = [(each, on_gpu([1])) for each in sets if each.included()]
    arrays = arrays[RANK:] + arrays[:RANK]
    for handle in [hvd.allreduce_async_(a, op=hvd.Sum, process_set=each) for each, a in arrays]:
        hvd.synchronize(handle)
    assert all(array.tolist() == [each.size()] for each, array in arrays)
if RANK > 0:
    assert hvd.allreduce_(on_gpu([1]), op=hvd.Sum).tolist() == [SIZE - 1]
hvd.join()
try:
    hvd.allreduce_(on_gpu([1]) if RANK else np.ones(1, np.float32))
except hvd.HorovodInternalError as error:
    print(error)
