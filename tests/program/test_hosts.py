"""Hosts in network namespaces, a small /dev/shm, and the simulator."""

import json
import shutil

import pytest

import rig

pytestmark = pytest.mark.cluster

VALUES = {"model": "mnist-cnn", "optimizer": "sgd", "lr": 0.05, "global_batch": 13, "steps": 6}
VALUES |= {"warmup_steps": 0}
# Every rank but 0 finds an empty, read-only folder in place of $0.
BLINDFOLD = """[ $OMPI_COMM_WORLD_RANK = 0 ] && exec "$@"
exec unshare --mount sh -c 'mount -r -t tmpfs none "$0" && exec "$@"' "$0" "$@" """


@pytest.fixture(scope="module")
def alone(small_data, tmp_path_factory):
    out = tmp_path_factory.mktemp("alone")
    rig.train(data=small_data, out=out, **VALUES)
    return rig.losses(out)


def train_line(data, out, **changes):
    return [rig.HALAY, "train", *rig.flags(data=data, out=out, **VALUES | changes)]


def test_three_hosts_train_and_resume_with_a_folder_that_only_rank_0_sees(
    small_data, alone, tmp_path
):
    out = tmp_path / "run"
    launcher = [*rig.on_hosts(2, 2, 1), "sh", "-c", BLINDFOLD, tmp_path]
    log = rig.run([*launcher, *train_line(small_data, out, steps=2)]).log
    for line in ["ranks 0-1 of 5 on host1", "ranks 2-3 of 5 on host2", "rank 4 of 5 on host3"]:
        assert line in log
    rig.run([*launcher, *train_line(small_data, out, steps=4, algorithm="ring")])
    rig.run([*launcher, *train_line(small_data, out, algorithm="doubling")])
    assert rig.losses(out) == pytest.approx(alone, abs=1e-5)


@pytest.mark.parametrize("compression", ["fp16", "bf16"])
def test_compressed_training_stays_close(compression, small_data, alone, out):
    rig.run([*rig.on_hosts(2, 1), *train_line(small_data, out, compression=compression)])
    assert rig.losses(out) == pytest.approx(alone, abs=2e-3)
    assert rig.losses(out) != pytest.approx(alone, abs=1e-6)


def test_the_collectives_pass_their_tests_across_hosts():
    rig.run([*rig.on_hosts(2, 2, 1), rig.BUILD / "tests/mpi_tests"])


@pytest.mark.parametrize(("size", "fallback"), [("32m", "a smaller one"), ("14m", "messages")])
def test_short_shared_memory_falls_back_and_says_so(size, fallback, small_data, alone, out):
    small = f'mount -t tmpfs -o size={size} none /dev/shm && "$@" && ls /dev/shm'
    line = [*rig.launcher(3), *train_line(small_data, out, json=True, no_eval=True)]
    as_in_open_mpi_4 = {"OMPI_MCA_btl_sm_segment_size": 4 << 20}
    outcome = rig.run([*rig.in_own_mounts(small), "sh", *line], env=as_in_open_mpi_4)
    assert outcome.log.count("warning: shared memory on ") == 1
    assert fallback in outcome.log
    assert outcome.out == ""
    assert rig.losses(out) == pytest.approx(alone, abs=1e-5)


@pytest.mark.slow
def test_the_simulator_runs_the_engine_near_the_links_rate():
    if not shutil.which("smpirun"):
        pytest.skip("SimGrid is missing; scripts/setup --cluster installs it")
    rig.require_debians_libraries("SimGrid's compiler")
    command = [rig.ROOT / "scripts/simulate", "--ranks", 8, "--gigabits", 25, "--json"]
    for line in rig.run(command).out.splitlines():
        result = json.loads(line)
        # Each of two hosts sends the gradients once. Sharded parameters go three times round a ring
        # of 8 ranks.
        copies = 3 * 7 / 8 if result["shard"] == "parameters" else 1
        on_the_wire = copies * 8 * result["gradient_bytes"] / 25e9
        assert on_the_wire < result["exchange_seconds"] < 2 * on_the_wire
