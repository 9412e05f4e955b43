"""Tests of `halay run`: its arguments, signals, restarts and elastic jobs."""

import json
import os
import signal
import sys

import pytest

import rig
from jobs import ENDLESS, Job, eventually, steps_in, train_line

RUN = [rig.HALAY, "run"]
FOREGROUND = ["env", "--default-signal"]
LAUNCHERS = {"alone": [], "run": [*RUN, "-np", 3, "--"]}


def test_arguments_arrive_unchanged_and_each_rank_can_have_a_log(tmp_path):
    words = [
        "two words",
        'it\'s "$HOME"',
        ":",
        "",
        "--mca",
        "a",
        "b",
        "-np",
        "7",
        "--",
        "x\ny",
        "*",
    ]
    show = [sys.executable, "-c", "import json, sys; print(json.dumps(sys.argv[1:]))"]
    logs = tmp_path / "the logs"
    outcome = rig.run([*RUN, "-np", 1, *show, *words])
    assert outcome.json() == words
    rig.run([*RUN, "-np", 3, "--log-dir", logs, "--", *show, *words])
    for rank in range(3):
        assert json.loads((logs / f"rank-{rank}.log").read_text().splitlines()[1]) == words


@pytest.mark.parametrize(("status", "launches"), [(0, 1), (2, 1), (75, 1), (1, 3)])
def test_only_a_failure_is_retried(status, launches):
    script = f"echo $HALAY_RESTART_COUNT; exit {status}"
    outcome = rig.run(
        [*RUN, "-np", 1, "--max-restarts", 2, "--", "sh", "-c", script], status=status
    )
    assert outcome.out.split() == [str(count) for count in range(launches)]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["-np", 2], "run needs a command"),
        (["true"], "run needs -np"),
        (["-np", 3, "-H", "localhost:2", "true"], "3 ranks need as many slots"),
        (["-H", "localhost:two", "true"], "-H: 'localhost:two' is not a host"),
        (["--hostfile", "missing", "true"], "missing: "),
        (
            ["--host-discovery-script", "false", "true"],
            "--host-discovery-script ended with status 1",
        ),
        (["-np", 1, "--max-restarts", 5, "no-such-program"], "cannot start no-such-program"),
    ],
)
def test_a_mistake_is_named(words, expected):
    assert rig.run([*RUN, *words], status=2).errors[0].startswith(expected)


def test_a_launchers_option_replaces_ours():
    own = ["--mpi-args", "--map-by node --oversubscribe"]
    assert rig.run([*RUN, "-H", "localhost:3", *own, "echo", "here"]).out == "here\n" * 3


def test_the_launchers_arguments_are_split_as_in_a_shell():
    flags = ["--mpi-args", '-x "A=b c"', "--mpi-args", "-x 'B=$C;' -x D=$C"]
    show = ["sh", "-c", 'echo "$A/$B/$D"']
    assert rig.run([*RUN, "-np", 1, *flags, *show], env={"C": "e"}).out == "b c/$C;/e\n"


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ('-x "A=b', "is not closed"),
        ("-x A=b;c", "put quotes around"),
        ("-x A=$HALAY_TEST_UNSET", "a variable that is not set"),
        ("-x A=$(touch ran)", "command substitution is not allowed"),
    ],
)
def test_launcher_arguments_that_cannot_be_split_are_refused(arguments, expected, tmp_path):
    line = [*RUN, "-np", 1, "--mpi-args", arguments, "true"]
    [error] = rig.run(line, status=2, cwd=tmp_path).errors
    assert error.startswith("--mpi-args: ")
    assert expected in error
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_a_host_file_as_other_systems_save_it(line_end, tmp_path):
    (tmp_path / "hosts").write_bytes(
        "# Ours\r\n\r\nlocalhost\tslots=2 \r\nlocalhost\r\n".replace("\r\n", line_end).encode(
            "utf-16"
        )
    )
    assert rig.run([*RUN, "--hostfile", tmp_path / "hosts", "echo", "here"]).out == "here\n" * 3


@pytest.mark.parametrize("number", ["SIGTERM", "SIGUSR1", "SIGINT"])
def test_a_signal_saves_and_is_not_retried(number, tiny_data, out, tmp_path):
    line = [*RUN, "-np", 3, "--max-restarts", 2, "--", *train_line(tiny_data, out, **ENDLESS)]
    with Job([*FOREGROUND, *line], tmp_path) as job:
        job.wait_for(lambda: steps_in(out) > 2)
        job.process.send_signal(signal.Signals[number])
        assert job.finish().status == 75
    assert (out / f"checkpoints/step-{steps_in(out)}.safetensors").exists()


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_ctrl_c_saves_also_if_a_wrapper_delivers_it_twice(launcher, tiny_data, out, tmp_path):
    line = ["timeout", 600, *LAUNCHERS[launcher], *train_line(tiny_data, out, **ENDLESS)]
    with Job(line, tmp_path) as job:
        job.wait_for(lambda: steps_in(out) > 2)
        job.process.send_signal(signal.SIGINT)
        outcome = job.finish()
    assert outcome.status == 75
    assert outcome.log.count("Ctrl-C again") == 1
    assert (out / f"checkpoints/step-{steps_in(out)}.safetensors").exists()


def start_into_pipe(launcher, data, out):
    line = [*FOREGROUND, *LAUNCHERS[launcher], *train_line(data, out, log_every=1, **ENDLESS)]
    reader, writer = os.pipe()
    process = rig.start(line, stdout=writer, stderr=writer)
    os.close(writer)
    return process, os.fdopen(reader)


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_ctrl_c_saves_also_if_it_has_ended_the_logs_reader(launcher, tiny_data, out):
    process, log = start_into_pipe(launcher, tiny_data, out)
    with log:
        assert any(" step 3/" in text for text in log)
        process.send_signal(signal.SIGINT)
    assert rig.finish(process).status == 75
    assert (out / f"checkpoints/step-{steps_in(out)}.safetensors").exists()


def test_a_job_outlives_its_logs_reader(tiny_data, out):
    process, log = start_into_pipe("run", tiny_data, out)
    with log:
        assert any(" step 3/" in text for text in log)
    # Open MPI 4 aborts only after ten lines that it cannot write, so wait for more than that.
    steps = steps_in(out)
    eventually(lambda: process.poll() is not None or steps_in(out) > steps + 50)
    process.send_signal(signal.SIGINT)
    assert rig.finish(process).status == 75
    assert (out / f"checkpoints/step-{steps_in(out)}.safetensors").exists()


def test_ctrl_c_again_ends_a_job_that_is_stuck(tiny_data, out, tmp_path):
    out.mkdir()
    os.mkfifo(out / "history.jsonl")  # Opening a FIFO blocks until it has a reader.
    line = [*FOREGROUND, *train_line(tiny_data, out)]
    with Job(line, tmp_path) as job:
        job.wait_for((out / "metrics.jsonl").exists)
        eventually(lambda: job.process.send_signal(signal.SIGINT) or job.process.poll())
        assert job.finish().status == -signal.SIGINT


@pytest.mark.cluster
def test_an_elastic_job_outlives_a_cut_link_and_takes_in_a_new_host(unbroken_run, out, tmp_path):
    data = unbroken_run[0]
    listing = tmp_path / "listing"
    listing.write_text("host1:1\nhost2:1\nhost3:1\n")
    elastic = [*RUN, "-np", 3, "--min-np", 2, "--host-discovery-script", f"cat {listing}"]
    values = ENDLESS | {"lr_schedule": "constant", "checkpoint_every": 10}
    line = [*rig.beside_hosts(4), *elastic, *train_line(data, out, timeout=5, **values)]
    with Job(line, tmp_path) as job:

        def train_on(hosts):
            job.wait_for(lambda: "] epoch" in job.log().partition(f"ranks on {hosts}\n")[2])
            start = steps_in(out)
            job.wait_for(lambda: steps_in(out) > start + 12)

        train_on("host1:1,host2:1,host3:1")
        rig.run(["nsenter", "-n", "-t", job.process.pid, "ip", "link", "set", "port2", "down"])
        train_on("host1:1,host3:1")
        listing.write_text("host1:1\nhost3:1\nhost4:2\n")
        train_on("host1:1,host3:1,host4:2")
        job.process.terminate()
        assert job.process.wait(rig.LIMIT_SECONDS) == 75
        assert "error: no answer from rank 1 on host2 for 5 s" in job.log()

    rig.run(train_line(data, tmp_path / "alone", **values | {"steps": 30}))
    assert rig.losses(out)[:30] == pytest.approx(rig.losses(tmp_path / "alone"), abs=1e-3)
    assert [record["step"] for record in rig.metrics(out)] == list(range(1, steps_in(out) + 1))
