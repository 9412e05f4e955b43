"""`halay run` when launches go wrong, and what it hands to the ranks."""

import os
import re
import shlex
import signal
import sys

import pytest

import rig
from jobs import ENDLESS, Job, steps_in, train_line

RUN = [rig.HALAY, "run"]


def program(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def with_login(folder, text):
    """Returns an environment in which mpirun runs the script `text` in place of ssh."""
    agent = program(folder / "login", text)
    return {"OMPI_MCA_plm_rsh_agent": agent, "PRTE_MCA_plm_ssh_agent": agent}


@pytest.mark.parametrize("number", ["SIGTERM", "SIGUSR1"])
def test_a_stop_during_a_launch_is_no_success(number, tmp_path):
    env = with_login(tmp_path, f"touch {tmp_path}/asked; exec sleep 5")
    with Job([*RUN, "-H", "127.0.0.9", "true"], tmp_path, env) as job:
        job.wait_for((tmp_path / "asked").exists)
        job.process.send_signal(signal.Signals[number])
        assert job.process.wait(rig.LIMIT_SECONDS) == 75


def test_a_launch_has_a_deadline(tmp_path):
    env = with_login(tmp_path, "exec sleep 1000")
    with Job([*RUN, "-H", "127.0.0.9", "--start-timeout", 1, "true"], tmp_path, env) as job:
        assert job.process.wait(60) == 1
        assert "no rank has started after 1 s" in job.log()


def test_restarts_wait_longer_each_time(tmp_path):
    env = with_login(tmp_path, "exit 255")
    log = rig.run([*RUN, "-H", "127.0.0.9", "--max-restarts", 3, "true"], env=env, status=1).log
    assert re.findall("restart . of 3(.*)", log) == ["", " in 1 s", " in 2 s"]


def test_a_command_that_does_not_save_is_not_said_to_have(tmp_path):
    command = "sleep 1; echo up; exec sleep 100"
    with Job([*RUN, "-np", 2, "sh", "-c", command], tmp_path) as job:
        job.wait_for(lambda: job.log().count("up") == 2)
        job.process.terminate()
        outcome = job.finish()
    assert outcome.status == 128 + signal.SIGTERM
    assert "stopped without saving" in outcome.log


def test_a_stop_while_reading_does_not_wait_for_it(tiny_data, out, tmp_path):
    os.mkfifo(tmp_path / "weights")
    with Job(train_line(tiny_data, out, init=tmp_path / "weights"), tmp_path) as job:
        job.wait_for(lambda: "rank 0 of 1" in job.log())
        job.process.terminate()
        assert job.process.wait(60) == 75
    assert not out.exists()


@pytest.mark.parametrize(
    "source", ["cat list | {}", "{} < list", "mkfifo f; cat list > f & {} < f"]
)
def test_a_job_leaves_a_loops_input_alone(source, tiny_data, tmp_path):
    (tmp_path / "list").write_text("a\nb\nc\n")
    line = shlex.join(map(str, [*RUN, "-np", 2, *train_line(tiny_data, None, steps=1)]))
    loop = f"while read name; do {line} --out $name; done"
    rig.run(["sh", "-c", source.format(loop)], cwd=tmp_path)
    assert [steps_in(tmp_path / name) for name in "abc"] == [1, 1, 1]


def test_a_dash_for_the_output_takes_no_input():
    loop = f"printf 'a\\nb\\n' | while read n; do {rig.HALAY} run -np 1 echo $n --out -; done"
    assert rig.run(["sh", "-c", loop]).out == "a --out -\nb --out -\n"


def test_a_pipe_that_cannot_be_opened_again_is_forwarded():
    # Root can open any file, unless it drops these capabilities.
    plain = "setpriv --bounding-set -dac_override,-dac_read_search" if os.getuid() == 0 else ""
    line = f"echo text | {{ chmod 0 /dev/stdin; {plain} {rig.HALAY} run -np 1 cat; }}"
    assert rig.run(["sh", "-c", line]).out == "text\n"


def test_a_restart_does_not_train_without_its_piped_config(tiny_data, out):
    first_fails = '[ $HALAY_RESTART_COUNT = 1 ] && exec "$@"; cat; exit 1'
    line = [*RUN, "-np", 1, "--max-restarts", 1, "sh", "-c", first_fails, "sh"]
    line += train_line(tiny_data, out, steps=1, config="/dev/stdin")
    outcome = rig.run(["sh", "-c", "echo lr = 0.5 | " + shlex.join(map(str, line))], status=2)
    assert "a restart needs a file" in outcome.errors[0]


@pytest.mark.slow
def test_a_script_goes_on_after_its_own_halay_has_stopped(tiny_data, out, tmp_path):
    os.mkfifo(tmp_path / "weights")
    line = train_line(tiny_data, out, init=tmp_path / "weights")
    script = 'timeout --foreground 2 "$@"; sleep 5; echo copied; exit 75'
    assert rig.run([*RUN, "-np", 1, "sh", "-c", script, "sh", *line], status=75).out == "copied\n"


def test_errors_that_open_mpi_sends_elsewhere_fail_no_job():
    setting = "--mca iof_base_redirect_app_stderr_to_stdout 1"
    assert rig.run([*RUN, "-np", 1, "--mpi-args", setting, "echo", "up"]).out == "up\n"


def test_a_ranks_log_has_no_events(tiny_data, out, tmp_path):
    rig.run([*RUN, "-np", 1, "--log-dir", tmp_path, *train_line(tiny_data, out, steps=1)])
    log = (tmp_path / "rank-0.log").read_text()
    assert "rank 0 of 1" in log
    assert "\x1e" not in log


def test_a_stop_between_a_failure_and_its_restart_is_no_save(tmp_path):
    with Job([*RUN, "-np", 1, "--max-restarts", 9, "false"], tmp_path) as job:
        job.wait_for(lambda: "in 4 s" in job.log())
        job.process.terminate()
        assert job.process.wait(60) == 128 + signal.SIGTERM


@pytest.mark.parametrize("source", ["echo text | {}", "{} < file"])
@pytest.mark.parametrize("reader", ["cat", "cat /dev/stdin"])
def test_rank_0_can_still_read_the_input(source, reader, tmp_path):
    (tmp_path / "file").write_text("text\n")
    line = source.format(f"{rig.HALAY} run -np 2 {reader}")
    assert rig.run(["sh", "-c", line], cwd=tmp_path).out == "text\n"


@pytest.mark.parametrize("env", [{}, {"OMPI_MCA_mca_base_env_list": "D=4"}])
def test_repeated_variables_and_arguments_add_up(env):
    flags = ["-x", "A=1", "-x", "B=0,1", "-x", "C=x y,HOME", "-H", "localhost", "-H", "localhost"]
    flags += ["--mpi-args", "--mca first 1", "--mpi-args", "--mca second 2"]
    show = "echo $A/$B/$C/$OMPI_MCA_first/$OMPI_MCA_second/$D"
    found = rig.run([*RUN, *flags, "sh", "-c", show], env=env).out
    assert found == f"1/0,1/x y/1/2/{'4' if env else ''}\n" * 2


def test_a_log_folder_that_cannot_be_written_costs_only_the_log(tmp_path):
    (tmp_path / "file").touch()
    line = [*RUN, "-np", 1, "--log-dir", tmp_path / "file/logs", "echo", "up"]
    assert rig.run(line).out == "up\n"


def test_mpichs_launcher_is_refused_once(tmp_path):
    program(tmp_path / "mpirun", "echo HYDRA build details:")
    env = {"PATH": f"{tmp_path}:{rig.path_with_halay()}"}
    [error] = rig.run([*RUN, "-np", 2, "--max-restarts", 2, "true"], env=env, status=2).errors
    assert "needs Open MPI's" in error


@pytest.mark.parametrize("names", ["RANK WORLD_SIZE", "HOROVOD_RANK HOROVOD_SIZE"])
def test_ranks_of_another_launcher_are_refused(names):
    env = dict(zip(names.split(), (0, 3), strict=True))
    assert "halay run -np 3" in rig.halay("doctor", env=env, status=2).errors[0]


def test_torchrun_is_refused(tmp_path):
    (tmp_path / "train.py").write_text("import halay.torch as hvd; hvd.init(); print('trained')")
    line = [sys.executable, "-m", "torch.distributed.run", "--nproc_per_node=2", "--master_port=0"]
    # PyTorch 1.13 cannot parse its defaults for --redirects and --tee under Python 3.11.
    line += ["--redirects=2", "--tee=2", f"--log_dir={tmp_path}"]
    outcome = rig.run([*line, tmp_path / "train.py"], status=1)
    assert "trained" not in outcome.out
    assert any("as under torchrun" in path.read_text() for path in tmp_path.rglob("stderr.log"))


@pytest.mark.cluster
def test_a_full_temporary_folder_is_named(tmp_path):
    full = 'mount -t tmpfs -o size=4k none "$TMPDIR" && exec "$@"'
    line = [*rig.in_own_mounts(full), "sh", *RUN, "-np", 2, "true"]
    assert "is full" in rig.run(line, env={"TMPDIR": tmp_path}, status=2).errors[0]


@pytest.mark.cluster
def test_other_hosts_get_the_networks_and_the_gpus_variables(tmp_path):
    env = {"UCX_TLS": "rc", "FI_PROVIDER": "it's", "CUDA_VISIBLE_DEVICES": "2,3"}
    show = "echo $UCX_TLS $FI_PROVIDER $CUDA_VISIBLE_DEVICES"
    # Like ssh, this login script passes none of these variables on.
    unset = " -u ".join(["", *env, "OMPI_HALAY_RANK_SCRIPT"])
    login = with_login(tmp_path, f'exec env {unset} {rig.ROOT}/scripts/hosts --enter "$@"')
    line = [*rig.beside_hosts(2), "env", *(f"{name}={value}" for name, value in login.items())]
    line += [*RUN, "-H", "host1,host2", "sh", "-c", show]
    assert rig.run(line, env=env).out == "rc it's 2,3\n" * 2


@pytest.mark.cluster
def test_a_line_that_looks_like_an_error_ends_no_job():
    command = "echo '[11:09:06] error: sample 7 is damaged' >&2; sleep 7; echo done"
    line = [*rig.beside_hosts(2), *RUN, "-H", "host1,host2", "sh", "-c", command]
    assert rig.run(line).out == "done\n" * 2


@pytest.mark.cluster
@pytest.mark.parametrize("has_older_run", [False, True])
def test_rank_0_does_not_go_on_in_another_hosts_folder(has_older_run, tiny_data, tmp_path):
    for host in "host1", "host2":
        (tmp_path / host).mkdir()
    values = ENDLESS | {"lr_schedule": "constant", "lr": 0.001}
    if has_older_run:
        rig.run(train_line(tiny_data, tmp_path / "host2/run", **values | {"steps": 2}))
    before = rig.contents(tmp_path / "host2")
    listing = tmp_path / "listing"
    listing.write_text("host1\nhost2\n")
    own_disk = ["sh", "-c", f'cd {tmp_path}/$(hostname) && exec "$@"', "sh"]
    elastic = [*RUN, "--min-np", 1, "--host-discovery-script", f"cat {listing}"]
    line = [*rig.beside_hosts(2), *elastic, *own_disk, *train_line(tiny_data, "run", **values)]
    with Job(line, tmp_path) as job:
        job.wait_for(lambda: steps_in(tmp_path / "host1/run") > 2)
        listing.write_text("host2\n")
        assert job.process.wait(60) == 2
        assert "a file system that all hosts share" in job.log()
    assert rig.contents(tmp_path / "host2") == before


@pytest.mark.cluster
@pytest.mark.slow
def test_the_loss_of_the_only_host_is_noticed(tmp_path):
    # TCP sends no keep-alive while a message of the launch is still unacknowledged.
    script = "sleep 3; echo running; exec sleep 1000"
    line = [*rig.beside_hosts(1), *RUN, "-H", "host1", "sh", "-c", script]
    with Job(line, tmp_path) as job:
        job.wait_for(lambda: "running" in job.log())
        rig.run(["nsenter", "-n", "-t", job.process.pid, "ip", "link", "set", "port1", "down"])
        assert job.process.wait(150) == 1
