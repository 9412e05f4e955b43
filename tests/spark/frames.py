"""DataFrames for the suites, and the faults that they plant."""

import contextlib
import io
import os
import signal
import threading
from pathlib import Path

import numpy as np
from PIL import Image

import jobs


def uneven(spark, rows, schema):
    """Keeps the rows' order, in partitions of which one is empty and one has a single row."""
    parts = [rows[:-1], [], rows[-1:]]
    return spark.createDataFrame(spark.sparkContext.parallelize(parts, 3).flatMap(list), schema)


def png_files(spark, images, labels):
    """Returns the columns `file` and `label`, in uneven partitions."""
    rows = []
    for image, label in zip(images, labels.tolist(), strict=True):
        Image.fromarray(image).save(file := io.BytesIO(), "PNG")
        rows.append((file.getvalue(), label))
    return uneven(spark, rows, "file binary, label int")


def column(frame, name):
    cells = (row[0] for row in frame.select(name).collect())
    return np.array([cell.toArray() if hasattr(cell, "toArray") else cell for cell in cells])


def accuracy_of_example(text, **names):
    exec(text, names)
    labels, predictions = np.array(names["scored"].select("label", "prediction").collect()).T
    return np.mean(labels == predictions)


def own_ranks():
    """Maps each rank of this driver's job to its process and its task's folder."""
    ranks, mark = {}, f"HALAY_TEST_JOB={os.environ['HALAY_TEST_JOB']}\0"
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError, ValueError):
            *_, code, folder, rank, _ = path.read_text().split("\0")
            if "halay.spark._rank" in code and mark in (path.parent / "environ").read_text():
                ranks[int(rank)] = int(path.parent.name), Path(folder)
    return ranks


def _executor_above(pid):
    for _ in range(20):
        if "ExecutorBackend" in Path(f"/proc/{pid}/cmdline").read_text():
            return pid
        pid = int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])
    raise AssertionError("the rank has no executor")


def own_folders():
    """Lists the folders that halay has made on the driver and the executors, and their files."""
    # Unlike Path.glob, os.walk passes over a folder that is removed meanwhile.
    tree = os.walk(os.environ["HALAY_TEST_JOB"])
    return {path: files for path, _, files in tree if "/halay-" in path.rpartition("/spark-")[2]}


def await_checkpoint(spark):
    def has_arrived():
        own = (files for path, files in own_folders().items() if path.startswith(folder))
        return any(name.startswith("step-") for files in own for name in files)

    folder = spark.sparkContext._temp_dir
    jobs.eventually(has_arrived)


@contextlib.contextmanager
def losing(spark, victim):
    """Kills rank 2, or rank 0's executor, once the driver has a checkpoint."""

    def kill():
        await_checkpoint(spark)
        ranks = own_ranks()
        os.kill(ranks[2][0] if victim == "rank" else _executor_above(ranks[0][0]), signal.SIGKILL)

    thread = threading.Thread(target=kill)
    thread.start()
    yield
    thread.join()


def executors_log():
    folder = Path(os.environ["HALAY_TEST_JOB"])
    return "".join(path.read_text() for path in folder.glob("work*/*/*/stderr"))
