"""Each rank's cores, threads and transport."""

import json
import os
import re
import sys

import pytest

import rig

OWN_THREADS = {"OMP_NUM_THREADS": None}
BINDINGS = [{}, {"OMP_PROC_BIND": "true"}, {"OMP_PLACES": "cores"}]
LAUNCHERS = {"mpirun": rig.launcher(2), "run": [rig.HALAY, "run", "-np", 2]}
DOCTOR = [rig.HALAY, "doctor", "--json"]


@pytest.fixture(scope="module")
def cores():
    found = rig.run(DOCTOR, env=OWN_THREADS).json()["ranks"][0]["cores"]
    if len(found) < 2:
        pytest.skip("needs two cores")
    return found


@pytest.mark.parametrize("binding", BINDINGS)
@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_ranks_divide_the_cores(launcher, binding, cores):
    ranks = rig.run([*LAUNCHERS[launcher], *DOCTOR], env=OWN_THREADS | binding).json()["ranks"]
    assert sorted(core for rank in ranks for core in rank["cores"]) == cores
    for rank in ranks:
        assert (rank["threads"], rank["transport"]) == (len(cores) // 2, "shared memory")


@pytest.mark.parametrize("binding", BINDINGS[1:])
def test_a_lone_rank_keeps_all_its_threads(binding, cores):
    assert rig.run(DOCTOR, env=OWN_THREADS | binding).json()["ranks"][0]["threads"] == len(cores)


def test_the_launcher_is_not_left_on_one_core(cores):
    show = [sys.executable, "-c", "import os; os.write(1, b'%d;' % len(os.sched_getaffinity(0)))"]
    assert rig.run([*LAUNCHERS["run"], *show], env=BINDINGS[1]).out == f"{rig.CORES};" * 2


@pytest.mark.parametrize("binding", BINDINGS[:2])
def test_all_threads_of_a_pytorch_rank_keep_to_its_cores(binding, cores):
    text = """
import json, os, time, torch, halay.torch as hvd
hvd.init()
threads = torch.get_num_threads()
torch.set_num_threads(2)
torch.ones(1 << 22).sum()
time.sleep(1)
used = set().union(*(os.sched_getaffinity(int(task)) for task in os.listdir("/proc/self/task")))
everyones = hvd.allgather_object([threads, sorted(used)])
if hvd.rank() == 0:
    print(json.dumps(everyones))"""
    outcome = rig.run([sys.executable, "-c", text], 2, OWN_THREADS | binding)
    (threads, first), (_, second) = outcome.json()
    assert threads == len(cores) // 2
    assert sorted(first + second) == sorted(os.sched_getaffinity(0))
    assert re.search("ranks 0-1 of 2 on .* thread.*, transport shared memory, cores", outcome.log)


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({}, [[0, 2], [4, 6], [1, 3], [5, 7]]),
        ({"HALAY_BIND": "none"}, [list(range(8))] * 4),
        ({"OMP_NUM_THREADS": 3}, [list(range(8))] * 4),
    ],
)
def test_each_rank_stays_within_a_socket_of_a_simulated_host(env, expected):
    # This host has two sockets, whose core numbers alternate. Each core has two hardware threads.
    host = "pack:2 numa:1 core:4 pu:2(indexes=0,8,2,10,4,12,6,14,1,9,3,11,5,13,7,15)"
    line = ["env", f"HWLOC_SYNTHETIC={host}", *DOCTOR]
    ranks = rig.run(line, 4, OWN_THREADS | env).json()["ranks"]
    assert [rank["cores"] for rank in ranks] == expected


@pytest.mark.parametrize(
    ("osc", "transport"), [("ucx", "shared memory"), ("^sm,ucx", "MPI's messages")]
)
def test_open_mpis_choice_of_windows(osc, transport):
    outcome = rig.run(DOCTOR, 2, {"OMPI_MCA_osc": osc, "UCX_LOG_LEVEL": "fatal"})
    assert json.loads(outcome.out.splitlines()[-1])["ranks"][0]["transport"] == transport
    assert "has no room" not in outcome.log


def test_a_limit_on_file_sizes_makes_a_window_smaller_and_hangs_nothing():
    line = ["prlimit", "--fsize=20971520", rig.HALAY, "bench", "train", "--model", "resnet18"]
    log = rig.run([*line, "--sample", "8x8x3", "--steps", 1, "--timeout", 30], 2).log
    assert "reduced through a smaller one" in log


def with_infiniband(folder):
    """Returns a command prefix under which /sys shows an active InfiniBand port."""
    port = folder / "infiniband/mlx5_0/ports/1"
    port.mkdir(parents=True)
    (port / "state").write_text("4: ACTIVE\n")
    (port / "link_layer").write_text("InfiniBand\n")
    (folder / "net").mkdir()
    (folder / "net/eth0").symlink_to("/sys/devices/virtual/net/eth0")
    mounts = 'mount -t sysfs none /sys && mount --bind "$0" /sys/class && exec "$@"'
    return [*rig.in_own_mounts(mounts), folder]


@pytest.mark.cluster
def test_a_simulated_infiniband_port_that_goes_unused_is_named(tmp_path):
    findings = rig.run([*rig.on_hosts(2, 1), *with_infiniband(tmp_path), *DOCTOR]).json()
    transports = [rank["transport"] for rank in findings["ranks"]]
    assert transports == ["shared memory and TCP"] * 2 + ["TCP"]
    assert any("port on mlx5_0, but MPI uses TCP" in line for line in findings["advice"])


@pytest.mark.cluster
def test_debians_ban_on_ucx_is_lifted_beside_a_simulated_infiniband_port(tmp_path):
    rig.require_debians_libraries("the ban")
    # The port is not real, so UCX is told to use TCP.
    any_network = ["OMPI_MCA_pml_ucx_tls=any", "OMPI_MCA_pml_ucx_devices=any", "UCX_TLS=tcp,self"]
    unset = ["env", "-u", "OMPI_MCA_pml", *any_network, "UCX_LOG_LEVEL=fatal"]
    line = [*rig.on_hosts(1, 1), *with_infiniband(tmp_path), *unset, *DOCTOR]
    assert [rank["transport"] for rank in rig.run(line).json()["ranks"]] == ["UCX"] * 2


@pytest.mark.cluster
@pytest.mark.slow
def test_a_long_wait_does_not_connect_every_pair_of_ranks():
    text = """
import os, halay.numpy as hvd
hvd.init()
hvd.barrier()
if hvd.rank() == 15:
    os.system(f"kill -STOP {os.getpid()}; sleep 9; kill -CONT {os.getpid()}")
hvd.barrier()
rows = [line.split() for line in open("/proc/self/net/tcp")][1:]
hosts = {row[2][:2] for row in rows if row[3] == "01" and row[2][2:8] == "004D0A"} - {"FE"}
counts = hvd.allgather_object(len(hosts))
if hvd.rank() == 0:
    print(counts.count(15))"""
    line = [*rig.on_hosts(*[1] * 16), "-x", "HALAY_TIMEOUT=40", sys.executable, "-c", text]
    assert 1 <= int(rig.run(line).out) <= 4
