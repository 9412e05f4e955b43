"""These suites run as a Spark driver, which tests/program/test_spark_stages.py starts."""

import os

import numpy as np
import pytest
from pyspark.sql import SparkSession


@pytest.fixture(scope="session")
def spark():
    builder = SparkSession.builder.master(os.environ["HALAY_TEST_MASTER"])
    # Small Arrow batches make the ranks merge their rows in many rounds.
    settings = {"spark.ui.enabled": False, "spark.sql.execution.arrow.maxRecordsPerBatch": 37}
    settings |= {"spark.sql.shuffle.partitions": 2, "spark.ui.showConsoleProgress": False}
    session = builder.config(map=settings).getOrCreate()
    session.sparkContext.setLogLevel("FATAL")
    yield session
    session.stop()


@pytest.fixture(scope="session")
def table(spark):
    """Points of three classes, by their largest of a, b and 0."""
    points = np.random.default_rng(0).normal(size=(400, 2)).tolist()
    rows = [(a, b, [a, b], float(np.argmax([a, b, 0]))) for a, b in points]
    return spark.createDataFrame(rows, "a double, b double, point array<double>, label double")
