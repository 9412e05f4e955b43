"""Runs the suites in tests/spark/ as drivers of a standalone cluster with two executors.

Their tests that are marked `front_ends` run only under that flag.
"""

import os
import sys
from pathlib import Path

import pytest

import jobs
import rig
import sparks

pytestmark = [pytest.mark.cluster, pytest.mark.slow, pytest.mark.xdist_group("spark")]
SUITES = rig.ROOT / "tests/spark"
NAMES = ["native_stages", "torch_stages", "featurizer", "stored_stages"]
IMAGENET = "timm/resnet18.a1_in1k"


def run_suites(python, folder, names, *options, **env):
    env |= sparks.environment(folder, python) | {"HALAY_TEST_MASTER": sparks.MASTER}
    paths = [rig.ENVIRONMENT["PYTHONPATH"], SUITES]
    if python != sys.executable:
        # Spark brings its Python sources as archives, so the frameworks' Python needs no pyspark.
        paths += [*Path(env["SPARK_HOME"]).glob("python/lib/*.zip"), folder]
        # Spark's workers import pip's Arrow first. It would load the system's C++ runtime, which is
        # too old for conda's PyTorch, but halay loads conda's.
        (folder / "sitecustomize.py").write_text("import halay")
    env["PYTHONPATH"] = os.pathsep.join(map(str, paths))
    files = [SUITES / f"test_{name}.py" for name in names]
    suite = rig.suite(python, "--basetemp", folder / "tests", *options, *files)
    with jobs.Job([*sparks.cluster(folder), *suite], folder, env) as job:
        assert job.finish(sparks.SPARKS_OWN).status == 0, job.log()
    assert not list(folder.glob("spark-*/**/halay-*"))


def test_the_main_checks(hub_model, tmp_path):
    run_suites(
        sys.executable, tmp_path, NAMES, "-m", "not front_ends", IMAGENET=hub_model(IMAGENET)
    )


def test_the_manuals_keras_example(frameworks_python, tmp_path):
    run_suites(frameworks_python, tmp_path, ["keras_stages"], "-k", "manual")


@pytest.mark.front_ends
@pytest.mark.parametrize("name", NAMES)
def test_the_other_checks(name, tmp_path):
    run_suites(sys.executable, tmp_path, [name], "-m", "front_ends")


@pytest.mark.front_ends
@pytest.mark.parametrize("back_end", ["tensorflow", "jax", "torch"])
def test_keras(back_end, frameworks_python, tmp_path):
    run_suites(frameworks_python, tmp_path, ["keras_stages"], KERAS_BACKEND=back_end)


@pytest.mark.front_ends
def test_todays_pytorch(frameworks_python, tmp_path):
    run_suites(frameworks_python, tmp_path, ["torch_stages", "stored_stages"])


@pytest.mark.front_ends
def test_a_script_for_horovods_estimator_runs_unchanged(tmp_path):
    script = """if True:
        import horovod.spark.torch as hvd, pyspark.sql, torch
        from horovod.spark.common.backend import SparkBackend
        from horovod.spark.common.store import Store

        spark = pyspark.sql.SparkSession.builder.master("local[2]").getOrCreate()
        frame = spark.range(64).selectExpr("id / 64 AS x", "id / 32 AS y")
        model = torch.nn.Linear(1, 1)
        fitted = hvd.TorchEstimator(
            backend=SparkBackend(num_proc=2), store=Store.create("work"), model=model,
            optimizer=torch.optim.SGD(model.parameters(), 0.2),
            loss=lambda a, b: (a - b).square().mean(), feature_cols=["x"], label_cols=["y"],
            batch_size=4, epochs=20, partitions_per_process=3,
        ).fit(frame)
        scored = fitted.setOutputCols(["z"]).transform(frame)
        print(scored.selectExpr("max(abs(y - z))").first()[0])"""
    command = [rig.HALAY, "run", "--as-horovod", sys.executable, "-c", script]
    assert float(rig.run(command, env=sparks.environment(tmp_path), cwd=tmp_path).out) < 1e-3
    assert len(list(tmp_path.glob("work/runs/*/checkpoint.pickle"))) == 1
