"""Tests halay.spark with real pyspark, in local mode and on a standalone cluster of two hosts."""

import json
import re
import sys

import pytest

import jobs
import manual
import rig
from idx_files import FASHION

pytestmark = [pytest.mark.cluster, pytest.mark.slow, pytest.mark.xdist_group("spark")]
SCRIPTS = rig.ROOT / "tests/program/scripts"
# These processes may remain, since an executor outlives a worker that is ended while starting it.
SPARKS_OWN = ("org.apache.spark.", "pyspark.daemon")


def spark_environment(folder):
    spark = pytest.importorskip("pyspark")
    # Java's optimising compiler is turned off, since it takes longer than these jobs do.
    java = {"SPARK_HOME": spark.__path__[0], "JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1"}
    places = {"SPARK_LOCAL_DIRS": folder, "SPARK_LOCAL_IP": "127.0.0.1"}
    return java | places | {"PYSPARK_PYTHON": sys.executable}


@pytest.fixture(scope="module", params=["local", "standalone"])
def results(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("spark")
    driver = [sys.executable, SCRIPTS / "spark_driver.py"]
    command = [*driver, "local[3]", folder]
    if request.param == "standalone":
        cluster = [*rig.beside_hosts(2), SCRIPTS / "spark_cluster.sh", folder]
        command = [*cluster, *driver, "spark://10.77.0.254:7077", folder]
    with jobs.Job(command, folder, spark_environment(folder)) as job:
        assert job.finish(SPARKS_OWN).status == 0, job.log()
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
    assert re.search(r"rank 2 .*\ssignal 9", results["kill"][1])
    assert "--no-such-flag" in results["bad launch"][1]


def test_too_few_slots(results):
    assert "4 ranks must run at once, but Spark has 3 task slots" in results["slots"][1]


def test_cancelling_leaves_nothing(results):
    while_running, was_cancelled, leftovers = results["cancel"]
    assert while_running >= 7
    assert (was_cancelled, leftovers) == (True, [])
    assert "SparkUncaughtExceptionHandler" not in results["executor logs"]


def test_the_example(tmp_path):
    env = spark_environment(tmp_path)
    submit = [f"{env['SPARK_HOME']}/bin/spark-submit", "--master", "local[2]"]
    submit += ["--conf", "spark.ui.enabled=false"]
    out = rig.run([*submit, rig.EXAMPLES / "spark_mnist.py", FASHION, 3000], env=env).out
    assert float(re.search(r"^accuracy (\S+)", out, re.MULTILINE)[1]) > 0.5


def test_the_manuals_snippet(tmp_path):
    session = """import pyspark.sql
builder = pyspark.sql.SparkSession.builder.master("local[4]").config("spark.ui.enabled", "false")
frame = builder.getOrCreate().range(10)
"""
    script = session + manual.code("spark.md", "halay.spark") + "print(results)"
    out = rig.run([sys.executable, "-c", script], env=spark_environment(tmp_path), cwd=tmp_path).out
    results = json.loads(out)
    assert (results, sum(results[0])) == ([results[0]] * 4, 10)
