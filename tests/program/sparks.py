"""Starts real Spark drivers and clusters."""

import sys

import pytest

import rig

# These processes may remain, since an executor outlives a worker that is ended while starting it.
SPARKS_OWN = ("org.apache.spark.", "pyspark.daemon")
MASTER = "spark://10.77.0.254:7077"


def environment(folder, python=sys.executable):
    spark = pytest.importorskip("pyspark")
    # Java's optimising compiler is turned off, since it takes longer than these jobs do.
    java = {"SPARK_HOME": spark.__path__[0], "JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1"}
    places = {"SPARK_LOCAL_DIRS": folder, "SPARK_LOCAL_IP": "127.0.0.1"}
    return java | places | {"PYSPARK_PYTHON": python}


def cluster(folder):
    """Returns the start of a command that runs beside two hosts, with 2 task slots and with 1."""
    return [*rig.beside_hosts(2), rig.ROOT / "tests/program/scripts/spark_cluster.sh", folder]
