"""Tests halay.spark with real pyspark, in local mode and on a standalone cluster of two hosts."""

import json
import re
import sys

import pytest

import jobs
import manual
import rig
import sparks
from idx_files import FASHION

pytestmark = [pytest.mark.cluster, pytest.mark.slow, pytest.mark.xdist_group("spark")]
SCRIPTS = rig.ROOT / "tests/program/scripts"


@pytest.fixture(scope="module", params=["local", "standalone"])
def results(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("spark")
    driver = [sys.executable, SCRIPTS / "spark_driver.py"]
    command = [*driver, "local[3]", folder]
    if request.param == "standalone":
        command = [*sparks.cluster(folder), *driver, sparks.MASTER, folder]
    with jobs.Job(command, folder, sparks.environment(folder)) as job:
        assert job.finish(sparks.SPARKS_OWN).status == 0, job.log()
    logs = "".join(path.read_text() for path in folder.glob("work*/*/*/stderr"))
    extras = {"mode": request.param, "executor logs": logs}
    return json.loads((folder / "results.json").read_text()) | extras


def test_tasks_become_the_ranks_of_one_job(results):
    ranks, hosts, local_sizes, texts = zip(*results["ranks"], strict=True)
    assert ranks == (0, 1, 2)
    assert local_sizes == tuple(map(hosts.count, hosts))
    assert set(texts) == {"hi '$x'!"}
    assert results["mode"] == "local" or sorted(hosts) == ["host1", "host1", "host2"]


def test_uneven_and_empty_partitions_finish(results):
    assert results["uneven"] == [[3, [1, 2, 3], [11, 2, 3]], [0, [], []], [1, [10], [11]]]


def test_rows_are_shuffled_and_divided_evenly(results):
    first, second = results["reshuffled"]
    assert (len(first), sorted(first + second)) == (61, list(range(121)))
    assert min(first[-15:]) < 90 <= max(first[:30])


def test_an_exception_reaches_the_driver_with_its_traceback(results):
    kind, message, cause = results["raise"]
    assert (kind, cause) == ("RankError", "KeyError('planted')")
    assert re.match(r"rank 2 on \S+ failed:\nTraceback.* in faulty\n", message, re.DOTALL)


def test_a_killed_rank_and_a_failed_launch_are_reported(results):
    assert re.match(r"the job ended without a result from rank 2 on [^,]*\n", results["kill"][1])
    assert re.search(r"rank 2 .*\ssignal 9", results["kill"][1])
    assert "--no-such-flag" in results["bad launch"][1]


def test_a_frozen_rank_counts_as_lost(results):
    assert re.match(r"the job ended without a result from rank 2 on [^,]*\n", results["freeze"][1])


def test_a_lost_rank_restarts_the_job_from_its_last_commit(results):
    firsts, calls, [warning] = results["restarted"]
    assert (firsts, calls) == ([3, 3, 3], 3)
    assert re.fullmatch(r".* from rank 2 on \S+; restart 1 of 3", warning)


def test_sparks_shared_values_and_a_second_frame_reach_the_ranks(results):
    dealt, kept, total = results["shared values"]
    assert [each[:3] for each in dealt + kept] == [[{"a": 1}, "shipped", True]] * 4
    assert [[sorted(rows) for rows in each[3:]] for each in dealt] == [
        [[0, 2, 4, 6, 8], [20]],
        [[1, 3, 5, 7], []],
    ]
    assert [each[3:] for each in kept] == [[[0, 1, 2, 3], []], [[4, 5, 6, 7, 8], [20]]]
    assert total == 100 + 2 * 9


def test_too_few_slots(results):
    assert "4 ranks must run at once, but Spark has 3 task slots" in results["slots"][1]


def test_cancelling_leaves_nothing(results):
    while_running, was_cancelled, leftovers = results["cancel"]
    assert while_running >= 7
    assert (was_cancelled, leftovers) == (True, [])
    assert "SparkUncaughtExceptionHandler" not in results["executor logs"]


def test_the_example(tmp_path):
    env = sparks.environment(tmp_path)
    submit = [f"{env['SPARK_HOME']}/bin/spark-submit", "--master", "local[2]"]
    submit += ["--conf", "spark.ui.enabled=false"]
    out = rig.run([*submit, rig.EXAMPLES / "spark_mnist.py", FASHION, 3000], env=env).out
    assert float(re.search(r"^accuracy (\S+)", out, re.MULTILINE)[1]) > 0.5


def test_the_manuals_snippet(tmp_path):
    session = """import pyspark.sql
builder = pyspark.sql.SparkSession.builder.master("local[4]").config("spark.ui.enabled", "false")
frame = builder.getOrCreate().range(10)
"""
    script = session + manual.code("spark.md", "halay.spark.run") + "print(results)"
    out = rig.run(
        [sys.executable, "-c", script], env=sparks.environment(tmp_path), cwd=tmp_path
    ).out
    results = json.loads(out)
    assert (results, sum(results[0])) == ([results[0]] * 4, 10)
