"""`halay run` in place of horovodrun and torchrun, and `halay.run` in place of `horovod.run`."""

import json
import re
import shlex
import socket
import sys
import textwrap

import pytest

import rig

RUN = [rig.HALAY, "run"]
SHOWING = """import json, os, sys
starts = tuple(sys.argv[1:])
wanted = {name: text[:200] for name, text in os.environ.items() if name.startswith(starts)}
os.write(1, json.dumps(wanted).encode() + b"\\n")"""
SHOW = [sys.executable, "-c", SHOWING]
IDLE = """--gloo --mpi --jsrun --disable-cache --log-with-timestamp --log-without-timestamp
    --autotune --no-autotune --hierarchical-allreduce --no-hierarchical-allreduce
    --hierarchical-allgather --no-hierarchical-allgather --torus-allreduce --no-torus-allreduce
    --timeline-mark-cycles --no-timeline-mark-cycles --mpi-threads-disable --no-mpi-threads-disable
    --log-hide-timestamp --no-log-hide-timestamp --cycle-time-ms 3.5 --cache-capacity=0
    --num-nccl-streams 2 --thread-affinity -1 --gloo-timeout-seconds 30 --autotune-log-file a.csv
    --autotune-warmup-samples 3 --autotune-steps-per-sample 10 --autotune-bayes-opt-max-samples 20
    --autotune-gaussian-process-noise 0.8 --blacklist-cooldown-range 10 100"""
CONFIG = """\
controller: Gloo  # A comment.
params:
  fusion_threshold_mb: 32
  cycle_time_ms: 10
autotune: {enabled: true, log_file: "a b.csv"}
timeline:
  filename: 'my timeline.json'
  mark_cycles:
stall_check:
  enabled: no
  warning_time_seconds: 120
logging:
  level: INFO
"""


def variables_of(launcher, *starts, **options):
    """Returns each rank's variables that begin with one of `starts`, and the log."""
    outcome = rig.run([*launcher, *SHOW, "RANK", *starts], **options)
    found = sorted(map(json.loads, outcome.out.splitlines()), key=lambda each: each["RANK"])
    return found, outcome.log


def python(text):
    return [sys.executable, "-c", textwrap.dedent(text)]


def test_flags_without_a_meaning_get_one_line():
    ranks, log = variables_of([*RUN, "--num-proc=2", *IDLE.split()], "HOROVOD_")
    assert ranks == [{"RANK": "0"}, {"RANK": "1"}]
    [line] = log.splitlines()
    assert "no effect" in line
    assert set(re.findall(r"--[a-z-]+", line)) == set(re.findall(r"--[a-z-]+", IDLE))


def test_flags_become_the_ranks_settings(tmp_path):
    (key := tmp_path / "key").touch()
    flags = f"""-np=1 --fusion-threshold-mb 0.5 --timeline-filename t.json --no-stall-check
        --stall-check-warning-time-seconds 7 --stall-check-shutdown-time-seconds 9 --log-level ERROR
        -p 2222 -i {key} --network-interface lo --tcp --binding-args '--bind-to none' --verbose
        --output-filename {tmp_path}"""
    [found], log = variables_of([*RUN, *shlex.split(flags)], "HOROVOD_", "NCCL_", "OMPI_MCA_")
    expected = {
        "HOROVOD_FUSION_THRESHOLD": "524288",
        "HOROVOD_TIMELINE": "t.json",
        "HOROVOD_STALL_CHECK_DISABLE": "1",
        "HOROVOD_STALL_CHECK_TIME_SECONDS": "7",
        "HOROVOD_STALL_SHUTDOWN_TIME_SECONDS": "9",
        "HOROVOD_LOG_LEVEL": "error",
        "OMPI_MCA_plm_rsh_args": f"-p 2222 -i {key}",
        "OMPI_MCA_btl_tcp_if_include": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
        "NCCL_IB_DISABLE": "1",
    }
    assert {name: found[name] for name in expected} == expected
    assert re.search(r"starting '?mpirun'? '?--bind-to'? '?none", log)
    assert "HOROVOD_TIMELINE" in (tmp_path / "rank-0.log").read_text()


def test_lines_get_a_timestamp():
    outcome = rig.run([*RUN, "-np", 1, "--prefix-output-with-timestamp", "echo", "hello"])
    assert re.fullmatch(r".*\d\d:\d\d:\d\d.*hello\n", outcome.out)
    assert "\x1e" not in outcome.log


def test_the_elastic_flags(tmp_path):
    flags = ["--host-discovery-script", "echo localhost", "--slots-per-host", 3, "--min-num-proc"]
    ranks, _ = variables_of([*RUN, *flags, 1, "--max-num-proc", 2])
    assert len(ranks) == 2
    [error] = rig.run([*RUN, *flags, 4, "--elastic-timeout", 0.2, "true"], status=1).errors
    assert error == "the hosts have 3 slots, but the job needs 4"
    log = rig.run([*RUN, "-np", 1, "--reset-limit", 1, "false"], status=1).log
    assert re.findall(r"restart \d of \d", log) == ["restart 1 of 1"]


@pytest.mark.parametrize(
    "content",
    [CONFIG.encode(), CONFIG.replace("\n", "\r\n").encode("utf-16")],
    ids=["plain", "windows"],
)
def test_a_config_file_and_flags_that_win_over_it(content, tmp_path):
    (path := tmp_path / "config.yaml").write_bytes(content)
    line = [*RUN, "-np", 1, "--config-file", path]
    [found], log = variables_of(line, "HOROVOD_")
    assert found == {
        "RANK": "0",
        "HOROVOD_FUSION_THRESHOLD": str(32 << 20),
        "HOROVOD_TIMELINE": "my timeline.json",
        "HOROVOD_STALL_CHECK_DISABLE": "1",
        "HOROVOD_STALL_CHECK_TIME_SECONDS": "120",
        "HOROVOD_LOG_LEVEL": "info",
    }
    assert log.endswith("--gloo, --autotune, --cycle-time-ms, --autotune-log-file\n")
    [changed], _ = variables_of([*line, "--stall-check", "--fusion-threshold-mb", 0], "HOROVOD_")
    assert changed == found | {"HOROVOD_FUSION_THRESHOLD": "0", "HOROVOD_STALL_CHECK_DISABLE": "0"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("params:\n  fusion_mb: 1", "line 2: .fusion_mb. is not a key of params; choose fusion_"),
        ("\nhosts: a:4", "line 2: .hosts. is not a section; choose controller"),
        ("params:\n  fusion_threshold_mb: much", "line 2: .fusion_threshold_mb. takes a number"),
        ("logging:\n  level: [INFO]", "line 2: .level. takes one value"),
        ("logging:\n  level: INFO\n  level: ERROR", "line 3: .level. is set twice"),
        ("timeline: t.json", "line 1: .timeline. takes indented keys"),
        ("controller: ssh", "line 1: .controller. takes gloo or mpi"),
        ("- params", "line 1: expected sections"),
        ("params: {a: 1", r"line \d: end of map"),
        ("a: " + "[" * 100_000, "is nested too deeply"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_in_a_config_file_names_its_line(text, message, tmp_path):
    (path := tmp_path / "config.yaml").write_text(text)
    [error] = rig.run([*RUN, "-np", 1, "--config-file", path, "true"], status=2).errors
    assert re.search(f"config.yaml: {message}", error), error


def test_the_version_and_the_build():
    assert rig.run([*RUN, "-v"]).out == rig.halay("--version").out
    assert "TensorFlow" in rig.run([*RUN, "-cb"]).out


def test_ranks_get_torchruns_variables():
    names = ["WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "NODE_RANK", "MASTER_"]
    ranks, _ = variables_of([*RUN, "-np", 3], *names, env={"RANK": 7})
    port = ranks[0]["MASTER_PORT"]
    shared = {"WORLD_SIZE": "3", "LOCAL_WORLD_SIZE": "3", "NODE_RANK": "0", "MASTER_PORT": port}
    shared["MASTER_ADDR"] = "127.0.0.1"
    assert ranks == [shared | {"RANK": rank, "LOCAL_RANK": rank} for rank in "012"]
    [own], _ = variables_of([*RUN, "-np", 1], "MASTER_", env={"MASTER_ADDR": "a", "MASTER_PORT": 5})
    assert (own["MASTER_ADDR"], own["MASTER_PORT"]) == ("a", "5")


def test_a_loopback_name_is_not_given_to_other_hosts():
    [found], _ = variables_of([*RUN, "-np", 1, "-H", "localhost:1,127.0.0.1:1"], "MASTER_ADDR")
    assert found["MASTER_ADDR"] == socket.gethostname()


@pytest.mark.parametrize("visible", ["", "-1"])
def test_hugging_faces_trainer_is_told_that_there_is_no_gpu(visible):
    env = {"CUDA_VISIBLE_DEVICES": visible}
    [found], _ = variables_of([*RUN, "-np", 1], "ACCELERATE_", env=env)
    assert found["ACCELERATE_USE_CPU"] == "true"


@pytest.mark.cluster
def test_variables_on_uneven_hosts():
    line = [*rig.beside_hosts(2), *RUN, "--as-horovod", "-H", "host2:2,host1:1"]
    names = ["LOCAL_", "NODE_RANK", "MASTER_ADDR", "HOROVOD_LOCAL_SIZE"]
    ranks, _ = variables_of(line, *names)
    order = ["LOCAL_RANK", "LOCAL_WORLD_SIZE", *names[1:]]
    found = [" ".join(each[name] for name in order) for each in ranks]
    assert found == ["0 2 0 host2 2", "1 2 0 host2 2", "0 1 1 host2 1"]


@pytest.mark.cluster
@pytest.mark.parametrize("flag", ["--as-horovod", "--verbose"])
def test_which_variables_reach_another_host(flag, tmp_path):
    """Like ssh, this agent starts with an empty environment."""
    agent = tmp_path / "agent"
    enter = f"{rig.ROOT}/scripts/hosts --enter"
    agent.write_text(f'#!/bin/sh\nexec env -i PATH="$PATH" {enter} "$@"\n')
    agent.chmod(0o755)
    agents = [f"{name}_agent={agent}" for name in ("OMPI_MCA_plm_rsh", "PRTE_MCA_plm_ssh")]
    line = [*rig.beside_hosts(1), "env", *agents, *RUN, flag, "-H", "host1:1"]
    env = {"KERAS_BACKEND": "jax", "OWN_SETTING": "it's $a", "SSH_TTY": "/dev/null"}
    [found], _ = variables_of(line, *env, env=env)
    wanted = ["KERAS_BACKEND", "OWN_SETTING"] if flag == "--as-horovod" else ["KERAS_BACKEND"]
    assert found == {"RANK": "0"} | {name: env[name] for name in wanted}


def test_horovods_modules_are_halays_own(tmp_path):
    (tmp_path / "horovod.py").write_text("raise ImportError('the installed Horovod')")
    text = """
        import os, sys, pytest, horovod, horovod.torch as hvd, halay.torch
        from horovod.common.exceptions import HorovodInternalError, HostsUpdatedInterrupt
        from horovod.common.process_sets import ProcessSet
        from horovod.runner import run
        from horovod.torch.elastic.sampler import ElasticSampler
        from horovod.torch.mpi_ops import Sum
        assert hvd is halay.torch is horovod.torch and run is horovod.run is halay.run
        assert ElasticSampler is hvd.elastic.ElasticSampler and ProcessSet is hvd.ProcessSet
        assert HorovodInternalError is hvd.HorovodInternalError
        assert hvd.__spec__.name == "halay.torch"
        with pytest.raises(ModuleNotFoundError, match="no counterpart of horovod.mxnet"):
            import horovod.mxnet
        hvd.init()
        assert int(os.environ["HOROVOD_RANK"]) == hvd.rank() and hvd.size() == 2"""
    path = f"PYTHONPATH={tmp_path}:{rig.BUILD / 'python'}"
    outcome = rig.run([*RUN, "--as-horovod", "-np", 2, "-x", path, *python(text)])
    assert "no effect" not in outcome.log


CALLER = """
    import sys, numpy as np, {package}
    def main(base, factor):
        import halay.numpy as hvd
        {check}
        hvd.init()
        total = hvd.allreduce(np.array(base + hvd.rank()), op=hvd.Sum) * factor
        return hvd.rank(), int(total), bytes(1 << 20)
    results = {package}.run(main, (10,), dict(factor=2), np=3, {options})
    print([each[:2] for each in results] == [(rank, 66) for rank in range(3)])"""


@pytest.mark.parametrize(
    ("flags", "callers"), [([], 1), (["-np", 3], 3)], ids=["alone", "in a job"]
)
def test_a_script_that_calls_horovod_run(flags, callers):
    options = "use_gloo=True, hosts='localhost:3'"
    text = CALLER.format(
        package="horovod", check="import horovod.common.exceptions", options=options
    )
    assert rig.run([*RUN, "--as-horovod", *flags, *python(text)]).out.count("True") == callers


def test_halay_run_needs_no_launcher_and_reports_a_failure():
    assert rig.run(python(CALLER.format(package="halay", check="", options=""))).out == "True\n"
    failing = python(CALLER.format(package="halay", check="1 / 0", options=""))
    log = rig.run(failing, status=1).log
    assert "ZeroDivisionError" in log
    assert log.endswith("RuntimeError: the job has ended with status 1; its errors are above\n")
    assert "asks for 3 ranks, but was called within a job of 2" in rig.run(failing, 2, status=1).log


def test_calls_that_differ_in_bound_values_share_no_commits():
    text = """
        import sys, halay
        from functools import partial
        def command(rate):
            return sys.orig_argv[-1]
        def closure(rate):
            return lambda: command(rate)
        calls = [partial(command, 1), partial(command, 2), closure(1), closure(2)]
        print(len({halay.run(call)[0] for call in [*calls, closure(2)]}))"""
    assert rig.run(python(text)).out == "4\n"


def test_a_silent_connection_delays_no_rank_and_ranks_end_with_their_caller():
    text = """
        import os, socket, time, halay, halay._launch as launch
        def main(caller):
            os.kill(caller, 9)
            time.sleep(60)
            print("orphan")
        def wait_for(command, caller, wait=launch._wait_for):
            with socket.create_connection(("127.0.0.1", int(caller.split()[1]))):
                return wait(command, caller)
        launch._wait_for = wait_for
        halay.run(main, [os.getpid()])"""
    assert rig.run(python(text), status=-9).out == ""


@pytest.mark.cluster
def test_halay_run_on_other_hosts():
    text = CALLER.format(package="halay", check="", options="hosts='host2:2,host1:1'")
    inside = [rig.ROOT / "scripts/hosts", "--enter", "host1", shlex.join(python(text))]
    # The hosts' switch lasts only while a process, here `timeout`, stays beside them.
    assert rig.run([*rig.beside_hosts(2), "timeout", 100, *inside]).out == "True\n"
