import json
import re

import pytest
import torch

from common import RANK, SIZE, assert_equal, given_by, halay_only, hvd

IS_LAST = RANK == SIZE - 1


def test_rank_and_build_queries():
    assert hvd.is_initialized()
    assert sorted(hvd.allgather_object(hvd.rank())) == list(range(hvd.size()))
    assert (hvd.local_rank(), hvd.local_size()) == (RANK, SIZE)
    assert (hvd.cross_rank(), hvd.cross_size()) == (0, 1)
    assert all([hvd.mpi_built(), hvd.mpi_enabled(), hvd.mpi_threads_supported()])
    assert not any([hvd.gloo_enabled(), hvd.ddl_built(), hvd.ccl_built(), hvd.rocm_built()])
    assert hvd.cuda_built() or not hvd.nccl_built()
    assert hvd.gloo_built() in (False, True)
    everyone = hvd.global_process_set
    assert (everyone.process_set_id, everyone.size(), everyone.rank()) == (0, SIZE, RANK)
    assert everyone.included()


MISMATCHES = {
    "shape": lambda: hvd.allreduce(torch.ones((2, 3) if IS_LAST else (3, 2)), name="shape"),
    "type": lambda: hvd.allreduce(torch.ones(2).to(torch.int32 if IS_LAST else float), name="type"),
    "width": lambda: hvd.allgather(torch.ones(2, 3 if IS_LAST else 4), name="width"),
    "root": lambda: hvd.broadcast(torch.ones(2), int(IS_LAST), name="root"),
    "scale": lambda: hvd.allreduce(torch.ones(2), name="scale", prescale_factor=1 + IS_LAST),
    "rows": lambda: hvd.reducescatter(torch.ones(6 + IS_LAST), name="rows"),
    "piece": lambda: hvd.alltoall(torch.ones(SIZE, 2 + IS_LAST), name="piece"),
}


@pytest.mark.parametrize("name", MISMATCHES)
def test_a_mismatch_raises_on_every_rank_and_the_job_goes_on(name):
    with pytest.raises(hvd.HorovodInternalError):
        MISMATCHES[name]()
    assert issubclass(hvd.HorovodInternalError, RuntimeError)
    assert hvd.allreduce(torch.ones(1), name=name + " again") == 1


@halay_only
def test_a_mismatch_names_both_ranks_and_both_values_and_touches_nothing():
    own = torch.ones(2 + IS_LAST)
    with pytest.raises(hvd.HorovodInternalError) as caught:
        hvd.allreduce_(own, name="w", op=hvd.Sum, prescale_factor=2)
    words = r"rank 0 on \S+ has allreduce .Sum.* float32 .2.* rank (\d) on \S+ has .* float32 .3."
    assert (
        int(re.match(f"ranks disagree on 'allreduce.w': {words}", str(caught.value))[1]) == SIZE - 1
    )
    assert own.tolist() == [1] * len(own)
    with pytest.raises(hvd.HorovodInternalError, match=r"Sum.*Max"):
        hvd.allreduce(own[:1], op=hvd.Max if IS_LAST else hvd.Sum)
    with pytest.raises(hvd.HorovodInternalError, match=" and "):
        hvd.grouped_allreduce([own[:1]] * (1 + IS_LAST))


@pytest.mark.parametrize(
    "call",
    [
        lambda: hvd.alltoall(torch.ones(SIZE + 1)),
        lambda: hvd.alltoall(torch.ones(SIZE), [2] * SIZE),
        lambda: hvd.alltoall(torch.ones(SIZE), torch.ones(SIZE)),
        lambda: hvd.broadcast(torch.ones(1), SIZE),
        lambda: hvd.broadcast_parameters(7, 0),
        lambda: hvd.ProcessSet(["a"]),
    ],
)
def test_bad_arguments(call):
    with pytest.raises(ValueError):  # noqa: PT011
        call()


def test_process_sets():
    members = [0, SIZE - 1] if SIZE > 2 else [1]
    unregistered = hvd.ProcessSet(members)
    assert (unregistered.process_set_id, unregistered.size(), unregistered.rank()) == (None,) * 3
    some = hvd.add_process_set(unregistered)
    assert some is unregistered
    assert (some.process_set_id, some.ranks, some.size()) == (1, members, len(members))
    assert some.included() == (RANK in members)
    with pytest.raises(ValueError, match=r"already|duplicate"):
        hvd.add_process_set(members)

    own = given_by(RANK, 4)
    if some.included():
        parts = torch.stack([given_by(rank, 4) for rank in members])
        assert some.rank() == members.index(RANK)
        assert_equal(hvd.allreduce(own, name="a", process_set=some), parts.mean(0))
        assert_equal(hvd.allgather(own, "b", some), parts.flatten())
        assert_equal(hvd.broadcast(own, SIZE - 1, "c", some), parts[-1])
        share = slice(4 // len(members) * some.rank(), 4 // len(members) * (some.rank() + 1))
        assert_equal(hvd.alltoall(own, None, "d", some), parts[:, share].flatten())
        assert_equal(hvd.reducescatter(own, "e", process_set=some), parts.mean(0)[share])
        assert hvd.broadcast_object(RANK, SIZE - 1, "f", some) == SIZE - 1
        hvd.barrier(some)
    else:
        with pytest.raises(ValueError, match=r"(?i)rank"):
            hvd.allreduce(own, name="a", process_set=some)

    assert hvd.remove_process_set(some)
    assert some.process_set_id is None
    assert not hvd.remove_process_set(some)
    assert not hvd.remove_process_set(hvd.global_process_set)


@halay_only
def test_ranks_must_agree_on_a_process_set():
    with pytest.raises(hvd.HorovodInternalError, match=r"rank 0 has \[0\], but rank \d has \[1\]"):
        hvd.add_process_set([int(IS_LAST)])


@halay_only
def test_the_timeline_has_each_operations_wait_and_exchange(tmp_path):
    path = tmp_path / "timeline.json"
    hvd.start_timeline(path, mark_cycles=True)
    hvd.allreduce(torch.ones(3), name='a "name"')
    hvd.stop_timeline()
    hvd.allreduce(torch.ones(3), name="too late")
    assert path.exists() == (RANK == 0)
    if RANK == 0:
        _, track, wait, exchange = json.loads(path.read_text())
        assert track["args"]["name"] == 'allreduce.a "name"'
        assert (wait["name"], exchange["name"]) == ("negotiate", "allreduce")
        assert exchange["ts"] == pytest.approx(wait["ts"] + wait["dur"])
        assert "float32 [3]" in exchange["args"]["what"]
