"""halay search with a command as the trial, and the sampler, which commands test fastest."""

import json
import statistics
import sys
from collections import Counter
from pathlib import Path

import pytest

import jobs
import rig
from searches import leaderboard

COUNTING = ["sh", Path(__file__).with_name("scripts") / "counting_trial.sh", "{out}", "{x}"]
BOWL = 'BEGIN { print "halay-score", 1, (ARGV[1] - 0.3)^2 + (ARGV[2] - 0.8)^2 + (ARGV[3] != "b") }'
BOWL_SPACE = "x = { min = 0.0, max = 1.0 }\ny = { min = 0.0, max = 1.0 }\nkind = ['a', 'b', 'c']"


@pytest.fixture
def line(out, tmp_path):
    def make(space, *command, **values):
        (tmp_path / "space.toml").write_text(space)
        flags = rig.flags(**{"space": tmp_path / "space.toml", "out": out} | values)
        return [rig.HALAY, "search", *flags, "--", *command]

    return make


def best_in(out):
    return json.loads((out / "best.json").read_text())


@pytest.mark.parametrize("ranks", [1, 2])
def test_settings_arrive_as_plain_arguments(ranks, line, out, tmp_path):
    texts = [
        "$(touch made) `touch made`; touch made",
        "a 'b' \"c\"\n*",
        "{n}",
        "",
        ":",
        "--mca",
        "é",
    ]
    space = f"text = {json.dumps(texts)}\nn = {{ values = [7], when = {{ text = ':' }} }}"
    script = "import json, os, sys; print('halay-score 1', len(sys.argv[2])); "
    script += "json.dump(sys.argv[1:], open(os.environ['HALAY_TRIAL_DIR'] + '/seen', 'w'))"
    words = ["--text", "{text}", "--n", "{n}", "--m={n}", "{other}{seed}", "--help"]
    values = {"ranks_per_trial": ranks, "keep_trials": 7, "maximize": True, "seed": 4}
    rig.run(line(space, sys.executable, "-c", script, *words, **values), 2, cwd=tmp_path)
    for number, text in enumerate(texts, 1):
        seen = json.loads((out / f"trials/{number}/files/seen").read_text())
        assert seen == [
            "--text",
            text,
            *["--n", "7", "--m=7"] * (text == ":"),
            "{other}4",
            "--help",
        ]
    assert not (tmp_path / "made").exists()
    assert (best_in(out)["trial"], best_in(out)["score"]) == (1, len(texts[0]))


JOB = """
import json, os, sys, numpy, halay.numpy as hvd
hvd.init()
own = [os.environ.get("CUDA_VISIBLE_DEVICES"), hvd.local_rank(), os.uname().nodename]
ranks = hvd.allgather_object(own)
json.dump(ranks, open(f"{sys.argv[1]}/{hvd.rank()}", "w"))
print("halay-score", 1, hvd.allreduce(numpy.array([1.0 + hvd.rank()]), op=hvd.Sum)[0] + hvd.rank())
"""


def groups_in(out):
    return sorted(json.loads(path.read_text()) for path in out.glob("trials/*/files/0"))


@pytest.mark.parametrize("size", [1, 3])
def test_each_trial_is_a_job_of_its_own_on_its_groups_gpus(size, line, out):
    command = line(
        "x = [1, 2]", sys.executable, "-c", JOB, "{out}", ranks_per_trial=size, keep_trials=2
    )
    gpus = list("765432")[: 2 * size]
    rig.run(
        [rig.HALAY, "run", "-np", 2 * size, *command], env={"CUDA_VISIBLE_DEVICES": ",".join(gpus)}
    )
    assert [float(row["score"]) for row in leaderboard(out)] == [size * (size + 1) / 2] * 2
    expected = [
        [[",".join(own), rank] for rank in range(size)] for own in (gpus[size:], gpus[:size])
    ]
    assert [[rank[:2] for rank in group] for group in groups_in(out)] == expected


@pytest.mark.cluster
def test_a_group_may_span_hosts(line, out):
    command = line(
        "x = [1, 2]", sys.executable, "-c", JOB, "{out}", ranks_per_trial=3, keep_trials=2
    )
    rig.run([*rig.on_hosts(2, 2, 2), *command], env={"CUDA_VISIBLE_DEVICES": "0,1"})
    assert groups_in(out) == [
        [["0,1", 0, "host1"], ["0,1", 1, "host1"], ["0", 0, "host2"]],
        [["1", 0, "host2"], ["0,1", 0, "host3"], ["0,1", 1, "host3"]],
    ]


FAULTS = {
    "echo halay-score 1 0; echo 'ValueError: planted' >&2; exit 3": "status 3: ValueError: planted",
    "echo halay-score 1 0; kill -SEGV $$": "was ended by signal 11",
    "echo halay-score 1 0; trap '' TERM; setsid sleep 1000 & sleep 1000": "printed nothing for 3 s",
    "echo halay-score 1 nan; sleep 1000": "has diverged: the score at step 1 is not finite",
    "echo 'halay-score 1 tensor(0.5)'": "takes a whole STEP and a number",
    "echo halay-score 1 0,5": "takes a whole STEP and a number",
    "echo halay-score 1 0 >&2": "printed no line",
    r"sleep 1000 & printf ' halay-score\t1 9\r\n\r99%% halay-score 2 +2.5e0'": "",
}


def test_a_trial_that_crashes_or_hangs_fails_alone(line, out, tmp_path):
    command = line(f"code = {json.dumps(list(FAULTS))}", "sh", "-c", "{code}", timeout=3)
    with jobs.Job([*rig.launcher(3), *command], tmp_path) as job:
        assert job.finish().status == 0
    rows = sorted(leaderboard(out), key=lambda row: row["trial"])
    for row, message in zip(rows, FAULTS.values(), strict=True):
        assert message in row["error"]
        assert row["status"] == ("failed" if message else "finished")
    assert (best_in(out)["score"], best_in(out)["step"]) == (2.5, 2)
    states = [status["state"] for status in rig.statuses(out / "trials").values()]
    assert states == [*["failed"] * 3, "diverged", *["failed"] * 3, "finished"]


def test_a_rank_that_fails_or_hangs_leaves_no_process(line, out, tmp_path):
    script = "import sys, time, halay.numpy as hvd; hvd.init(); print('halay-score 1 1')\n"
    script += "if hvd.rank() == 1: exec(sys.argv[1])\nhvd.barrier()"
    space = "code = ['pass', 'raise KeyError(5)', 'time.sleep(1000)']"
    command = line(space, sys.executable, "-c", script, "{code}", ranks_per_trial=2, timeout=15)
    with jobs.Job([*rig.launcher(6), *command], tmp_path) as job:
        assert job.finish().status == 0
    errors = [row["error"] for row in leaderboard(out)]
    assert errors[:2] == ["", "it ended with status 1: KeyError: 5"]
    assert "counts as hung" in errors[2]


def test_a_broken_command_does_not_use_up_the_budget_and_runs_again_once_mended(
    line, out, tmp_path
):
    script = tmp_path / "trial"
    command = line("x = { min = 1, max = 30 }", script, "{x}", time_budget=1000)
    assert "cannot start" in rig.run(command, status=2).errors[0]
    script.write_text("#!/bin/sh\necho halay-score 1 -5; misspelt\n")
    script.chmod(0o755)
    assert "misspelt" in rig.run(command, status=1).errors[0]
    assert len(leaderboard(out)) == 20
    script.write_text('#!/bin/sh\necho halay-score 2 "$1"\n')
    rig.run(command)
    assert [int(row["score"]) for row in leaderboard(out)] == list(range(1, 31))
    assert len(rig.metrics(out / "trials/1", "eval")) == 1


def test_with_halving_a_commands_first_repeat_decides(line, out):
    program = 'BEGIN { for (i = 1; i <= 2; i++) print "halay-score", i, ARGV[1] + ARGV[2] }'
    values = {"method": "halving", "rungs": 2, "repeats": 3}
    rig.run(line("x = [1, 2, 3, 4, 5, 6]", "awk", program, "{x}", "{seed}", **values))
    assert {row["status"] for row in leaderboard(out)} == {"finished", "stopped"}
    for row in leaderboard(out):
        has_finished = row["status"] == "finished"
        assert float(row["score"]) == int(row["x"]) + has_finished
        assert len(list((out / "trials" / row["trial"]).iterdir())) == (3 if has_finished else 1)


def test_halving_ends_poor_commands_while_they_run(line, out, tmp_path):
    notes = tmp_path / "notes"
    command = line(f"x = {list(range(1, 13))}", *COUNTING, 12, 0.05, notes, method="halving")
    rig.run(command, ranks=2)
    taken = Counter(note.split()[0] for note in notes.read_text().splitlines())
    rows = leaderboard(out)
    assert (rows[0]["x"], rows[0]["status"], taken["1"]) == ("1", "finished", 12)
    stopped = [row for row in rows if row["status"] == "stopped"]
    assert {row["step"] for row in stopped} <= {"1", "3", "9"}
    assert sum(taken[row["x"]] for row in stopped) < 12 * len(stopped) / 2 > 20
    assert list(out.glob("trials/*/files")) == [out / "trials" / rows[0]["trial"] / "files"]


def test_a_stopped_command_resumes_and_the_search_ends_as_an_unbroken_one(line, out, tmp_path):
    def command(seconds, **values):
        # The shell around the script catches no signal, and must live to pass on its status.
        words = [
            "sh",
            "-c",
            '"$@"; exit',
            "sh",
            *COUNTING,
            9,
            seconds,
            tmp_path / f"notes{seconds}",
        ]
        space = "x = { min = 0.0, max = 1.0 }"
        return line(space, *words, method="tpe", trials=24, first_rung=2, **values)

    notes = tmp_path / "notes0.05"
    notes.touch()
    for _ in range(3):
        count = len(notes.read_text().splitlines()) + 5
        with jobs.Job([rig.HALAY, "run", "-np", 3, *command(0.05)], tmp_path) as job:
            job.wait_for(lambda: len(notes.read_text().splitlines()) > count)  # noqa: B023
            job.process.terminate()
            assert job.finish().status == 75
            assert "aborted" not in job.log()
    rig.run(command(0.05), ranks=3)
    assert set(Counter(notes.read_text().splitlines()).values()) == {1}
    rig.run(command(0, out=tmp_path / "unbroken"), ranks=3)
    assert leaderboard(out) == leaderboard(tmp_path / "unbroken")


def test_a_command_that_cannot_resume_starts_again_and_has_each_score_once(line, out, tmp_path):
    script = 'for i in 1 2 3; do echo halay-score $i $i; [ $i != 2 -o -e "$0" ] || sleep 1000; done'
    command = line("x = 1", "sh", "-c", script, tmp_path / "go")
    with jobs.Job(command, tmp_path) as job:
        job.wait_for(
            lambda: (
                (out / "trials/1/log.txt").exists()
                and rig.statuses(out / "trials")[out / "trials/1"]["step"] == 2
            )
        )
        job.process.terminate()
        assert job.finish().status == 75
    (tmp_path / "go").touch()
    rig.run(command)
    assert [record["score"] for record in rig.metrics(out / "trials/1", "eval")] == [1, 2, 3]


def test_repeats_keep_a_lucky_seed_from_winning(line, out):
    program = 'BEGIN { print "halay-score 1", ARGV[1] == "lucky" ? 10 * ARGV[2] : 3 }'
    rig.run(line("x = ['lucky', 'steady']", "awk", program, "{x}", "{seed}", repeats=3), ranks=3)
    rows = [(row["x"], row["score"], row["repeat_1"], row["repeat_3"]) for row in leaderboard(out)]
    assert rows == [("steady", "3", "3", "3"), ("lucky", "10", "0", "20")]


def test_tpe_is_far_ahead_of_random_search(line, tmp_path):
    def median_best(method):
        outs = [tmp_path / f"{method}{seed}" for seed in range(5)]
        for seed, out in enumerate(outs):
            values = {"method": method, "trials": 50, "seed": seed, "out": out}
            rig.run(line(BOWL_SPACE, "awk", BOWL, "{x}", "{y}", "{kind}", **values))
        return statistics.median(best_in(out)["score"] for out in outs)

    assert median_best("tpe") < median_best("random") / 10


def test_tpe_gives_the_same_trials_whatever_their_timing(line, out, tmp_path):
    script = 'sleep 0.0$(($(od -An -N1 -tu1 /dev/urandom) % 10)); exec awk "$@"'
    words = ["sh", "-c", script, "sh", BOWL, "{x}", "{y}", "{kind}"]
    rig.run(line(BOWL_SPACE, *words, method="tpe", trials=20), ranks=3)
    rig.run(line(BOWL_SPACE, *words, method="tpe", trials=35), ranks=3)
    rig.run(line(BOWL_SPACE, *words, method="tpe", trials=35, out=tmp_path / "again"), ranks=3)
    assert leaderboard(out) == leaderboard(tmp_path / "again")
    assert len(leaderboard(out)) == 35


@pytest.mark.parametrize("method", ["tpe", "random", "grid"])
def test_a_time_budget_holds_for_all_launches_and_cuts_no_trial_short(method, line, out, tmp_path):
    def search(budget):
        words = [*COUNTING, 2, 0.2, tmp_path / "notes"]
        space = "x = { min = 1, max = 1000, step = 1 }"
        rig.run(line(space, *words, method=method, time_budget=budget), ranks=2)
        assert {(row["status"], row["step"]) for row in leaderboard(out)} == {("finished", "2")}
        return len(leaderboard(out))

    count = search(1)
    assert 2 <= count <= 6
    assert search(1) == count
    spent = rig.records(out / "history.jsonl", "progress")[-1]["seconds"]
    assert search(spent + 1) > count


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"lr": 0.1}, "--lr would not reach the command"),
        ({"folds": 2}, "--folds is for halay's own models"),
        ({"refit": True}, "--refit is for halay's own models"),
        ({"rungs": 2}, "--rungs needs --method halving or tpe"),
        ({"ranks_per_trial": 2}, "needs a multiple of 2 ranks"),
    ],
)
def test_flags_that_cannot_work_are_refused(values, message, line, out):
    assert message in rig.run(line("x = 1", "true", **values), status=2).errors[0]
    assert not out.exists()


def test_a_folder_keeps_its_kind_and_its_direction(line, out, tiny_data, tmp_path):
    command = ["echo", "halay-score", "1", "{lr}"]
    rig.run(line("lr = [1, 2]", *command))
    assert (
        "--maximize is true" in rig.run(line("lr = 1", *command, maximize=True), status=2).errors[0]
    )
    values = {"space": tmp_path / "space.toml", "model": "mnist-cnn", "data": tiny_data, "out": out}
    assert "choose another --out" in rig.halay("search", status=2, **values).errors[0]
    assert "for a command" in rig.halay("search", maximize=True, status=2, **values).errors[0]
    assert "needs a command" in rig.run(line("lr = 1"), status=2).errors[0]
