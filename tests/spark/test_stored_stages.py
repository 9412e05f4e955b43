"""What a release has saved from Spark still loads. The fixture is never edited."""

import json
import shutil

import pytest
import torch
from pyspark.ml import PipelineModel

import rig
from frames import column
from halay.spark import TorchEstimator

STORED = rig.ROOT / "tests/fixtures/spark-1"


@pytest.fixture
def stored(spark):
    rows = json.loads((STORED / "rows.json").read_text())
    schema = "x array<double>, y double, prediction double, y__output double, longer double"
    return spark.createDataFrame(rows, schema)


def test_a_pipeline_predicts_as_it_did(stored):
    scored = PipelineModel.load(str(STORED / "pipeline")).transform(stored.select("x")).cache()
    for name in ("prediction", "y__output"):
        assert column(scored, name) == pytest.approx(column(stored, name), abs=1e-5)


@pytest.mark.front_ends
def test_an_estimator_resumes_its_run(stored, tmp_path):
    estimator = TorchEstimator.load(str(STORED / "estimator"))
    estimator.setParams(store=shutil.copytree(STORED / "store", tmp_path / "store"), epochs=3)
    torch.nn.init.zeros_(estimator.getModel().weight)  # A run that began anew would now differ.
    scored = estimator.fit(stored.select("x", "y")).transform(stored.select("x"))
    assert column(scored, "y__output") == pytest.approx(column(stored, "longer"), abs=1e-5)
