"""What ranks send through NCCL, and how halay's Python package drives it, on the stand-ins."""

import re

import pytest

import rig
from idx_files import write_fashion
from test_gpu import train_line, with_variable

STEPS = 4


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Writes data whose fourth batch has one sample, which leaves two ranks without any."""
    return write_fashion(tmp_path_factory.mktemp("data"), train=22, test=3, stride=4)


@pytest.fixture(scope="module")
def on_cpu(data, tmp_path_factory):
    out = tmp_path_factory.mktemp("cpu")
    rig.run(train_line(data, out, steps=STEPS, epochs=None, device="cpu"))
    return rig.losses(out)


def train(data, out, **changes):
    """Returns the log, and rank 0's groups as lists of (call, count, bytes per element)."""
    trace = out.with_suffix(".trace")
    line = train_line(data, out, **{"steps": STEPS, "epochs": None, "no_eval": True} | changes)
    log = rig.run(line, 3, rig.stand_ins() | {"HALAY_STAND_IN_NCCL_TRACE": trace}).log
    groups = [re.findall(r"(\w+):(\d+):(\d+)", each) for each in trace.read_text().splitlines()]
    return log, [[(call, int(count), int(size)) for call, count, size in each] for each in groups]


TOTALS_AND_FINDING = [("allreduce", 2, 8), ("allreduce", 1, 8)]


def test_the_totals_and_the_finding_share_the_last_buckets_group(data, on_cpu, out):
    _, groups = train(data, out)
    assert [group[1:] for group in groups] == [TOTALS_AND_FINDING] * STEPS
    assert all(group[0][1] > 100_000 for group in groups)
    assert rig.losses(out) == pytest.approx(on_cpu, abs=1e-5)


def test_bf16_halves_the_bytes_in_nccl_and_repeats_after_a_resume(data, on_cpu, out, tmp_path):
    log, groups = train(data, out, compression="bf16")
    assert "gradients travel as bfloat16" in log
    shard = groups[0][0][1]
    step = [[("send", shard, 2)] * 3, [*TOTALS_AND_FINDING, ("allgather", shard, 2)]]
    assert groups == step * STEPS
    assert rig.losses(out) == pytest.approx(on_cpu, abs=2e-3)
    assert rig.losses(out) != pytest.approx(on_cpu, abs=1e-6)

    for steps in 2, STEPS:
        train(data, tmp_path / "resumed", compression="bf16", steps=steps)
    assert rig.losses(tmp_path / "resumed") == rig.losses(out)


def test_fp16_says_that_it_leaves_nccl(data, on_cpu, out):
    log, groups = train(data, out, compression="fp16")
    assert "warning: --compression fp16 leaves NCCL" in log
    assert groups == [TOTALS_AND_FINDING] * STEPS
    assert rig.losses(out) == pytest.approx(on_cpu, abs=2e-3)


def test_local_steps_send_their_changes_in_bf16(data, tmp_path):
    settings = {"sync_every": 2, "accumulate": None}
    train(data, tmp_path / "plain", **settings)
    _, groups = train(data, tmp_path / "bf16", compression="bf16", **settings)
    assert sum(group[0][0] == "send" for group in groups) == 2
    assert rig.losses(tmp_path / "bf16") == pytest.approx(rig.losses(tmp_path / "plain"), abs=2e-3)


def test_the_benchmark_gives_the_mean_step_and_the_gpus_memory():
    values = {"model": "mnist-cnn", "sample": "7x7x1", "batch": 2, "steps": 2, "json": True}
    outcome = rig.halay("bench", "train", precision="bf16", env=rig.stand_ins(), **values)
    assert "products are in bfloat16, with tensor cores" in outcome.log
    assert min(outcome.json()[key] for key in ("mean_samples_per_second", "gpu_memory_mib")) > 0


def test_pythons_operations_neither_wait_for_the_gpu_nor_allocate(tmp_path):
    traced = with_variable("HALAY_STAND_IN_TRACE", f"{tmp_path}/trace-$r")
    rig.run(
        [*traced, *rig.tensors_script("runs ahead")], 3, rig.stand_ins() | {"HALAY_TIMEOUT": 20}
    )


def test_python_never_sees_the_result_of_a_failed_collective():
    faulty = with_variable("HALAY_STAND_IN_NCCL_FAULT", "$([ $r = 1 ] && echo error)")
    environment = rig.stand_ins() | {"HALAY_TIMEOUT": 20}
    outcome = rig.run([*faulty, *rig.tensors_script("sums")], 3, environment, status=1)
    assert "NCCL failed" in outcome.errors[0]
    assert set(re.findall(r"\[.*?\]", outcome.out)) == {"[3.0]"}
