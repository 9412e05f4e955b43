"""Runs the suites in tests/spark/ as drivers of a standalone cluster with two executors."""

import os
import sys
from pathlib import Path

import pytest

import jobs
import rig
import sparks

pytestmark = [pytest.mark.cluster, pytest.mark.slow, pytest.mark.xdist_group("spark")]
SUITES = rig.ROOT / "tests/spark"


def run_suites(python, folder, names, *options, **env):
    env |= sparks.environment(folder, python) | {"HALAY_TEST_MASTER": sparks.MASTER}
    # Spark brings its Python sources as archives, so the frameworks' Python needs no pyspark.
    archives = [] if python == sys.executable else Path(env["SPARK_HOME"]).glob("python/lib/*.zip")
    paths = [rig.ENVIRONMENT["PYTHONPATH"], SUITES, *archives]
    env["PYTHONPATH"] = os.pathsep.join(map(str, paths))
    files = [SUITES / f"test_{name}.py" for name in names]
    suite = rig.suite(python, "--basetemp", folder / "tests", *options, *files)
    with jobs.Job([*sparks.cluster(folder), *suite], folder, env) as job:
        outcome = job.finish(sparks.SPARKS_OWN)
        assert outcome.status == 0, outcome.out + job.log()
    assert not list(folder.glob("spark-*/**/halay-*"))


def test_halays_own_stages(hub_model, tmp_path):
    imagenet = hub_model("timm/resnet18.a1_in1k")
    run_suites(sys.executable, tmp_path, ["native_stages", "featurizer"], IMAGENET=imagenet)


def test_the_torch_stages(tmp_path):
    run_suites(sys.executable, tmp_path, ["torch_stages"])


@pytest.mark.parametrize("back_end", ["tensorflow", "jax", "torch"])
def test_the_keras_stages(back_end, frameworks_python, tmp_path):
    run_suites(frameworks_python, tmp_path, ["keras_stages"], KERAS_BACKEND=back_end)
