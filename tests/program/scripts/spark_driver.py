"""Runs halay.spark's test cases, and writes their outcomes to results.json.

Usage: spark_driver.py MASTER FOLDER [CASE...]
"""

import json
import os
import signal
import socket
import sys
import threading
import time
import warnings
from pathlib import Path

from pyspark import SparkFiles
from pyspark.sql import SparkSession

import halay.spark

master, folder, *cases = sys.argv[1], Path(sys.argv[2]), *sys.argv[3:]
spark = SparkSession.builder.master(master).config("spark.ui.enabled", False).getOrCreate()
context = spark.sparkContext


def init_halay():
    import halay.numpy as hvd

    hvd.init()
    return hvd


def describe_rank(greeting, ending=""):
    hvd = init_halay()
    text = greeting + os.environ["NAME"] + ending
    return [hvd.rank(), socket.gethostname(), hvd.local_size(), hvd.allgather_object(text)[-1]]


def totals(partition):
    import numpy as np

    hvd = init_halay()
    sums = [hvd.allreduce(np.array(row[0]), op=hvd.Sum).item() for row in partition]
    hvd.join()
    return [len(partition), sorted(row[0] for row in partition), sums]


def faulty(fault):
    hvd = init_halay()
    if hvd.rank() == 2 and fault == "raise":
        raise KeyError("planted")
    if hvd.rank() == 2:
        os.kill(os.getpid(), signal.SIGSTOP if fault == "freeze" else signal.SIGKILL)
    hvd.barrier()


def restarted():
    """Rank 2 dies once, after the third commit. Only the second launch may count."""
    calls = context.accumulator(0)

    def count_to_five():
        import halay.torch as hvd

        hvd.init()

        @hvd.elastic.run
        def count(state):
            first = state.done
            while state.done < 5:
                state.done += 1
                state.commit()
                hvd.barrier()
                if (state.done, hvd.rank(), os.environ["HALAY_RESTART_COUNT"]) == (3, 2, "0"):
                    os.kill(os.getpid(), signal.SIGKILL)
            return first

        calls.add(1)
        return count(hvd.elastic.TorchState(done=0))

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", RuntimeWarning)
        firsts = halay.spark.run(count_to_five, num_proc=3)
    return [firsts, calls.value, [str(w.message) for w in caught if w.category is RuntimeWarning]]


def shared_values():
    words, total = context.broadcast({"a": 1}), context.accumulator(100)
    (folder / "notes.txt").write_text("shipped")
    context.addFile(str(folder / "notes.txt"))

    def use(train, validation):
        total.add(len(train))
        is_indexed = [train[at] for at in range(-len(train), 0)] == list(train) == train[:]
        rows = [[row[0] for row in each] for each in (train, validation)]
        return [words.value, Path(SparkFiles.get("notes.txt")).read_text(), is_indexed, *rows]

    frames = [spark.range(9, numPartitions=2), spark.range(20, 21, numPartitions=2)]
    runs = [halay.spark.run(use, num_proc=2, data=frames, keep_partitions=k) for k in (False, True)]
    return [*runs, total.value]


def endless():
    hvd = init_halay()
    (folder / f"pid{hvd.rank()}").write_text(str(os.getpid()))
    time.sleep(300)


def failure_of(*arguments, **options):
    try:
        halay.spark.run(*arguments, **options)
    except Exception as error:
        return [type(error).__name__, str(error), repr(error.__cause__)]


def leftovers():
    """Returns the processes and folders of this driver's jobs that still exist."""
    # Unlike Path.rglob, os.walk passes over a folder that is removed meanwhile.
    found = [name for _, names, _ in os.walk(folder) for name in names if name.startswith("halay-")]
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            line, settings = path.read_text(), (path.parent / "environ").read_text()
        except (OSError, ValueError):
            continue
        ours = any(word in line for word in ("mpirun", "orted", "prted", "halay.spark._rank"))
        found += [line] if ours and f"HALAY_TEST_JOB={folder}" in settings else []
    return found


def cancel():
    def cancel_once_running():
        deadline = time.monotonic() + 120
        while len(list(folder.glob("pid*"))) < 3 and time.monotonic() < deadline:
            time.sleep(0.05)
        while_running.extend(leftovers())
        context.cancelAllJobs()

    while_running = []
    threading.Thread(target=cancel_once_running).start()
    failure = failure_of(endless, num_proc=3)
    deadline = time.monotonic() + 60
    while leftovers() and time.monotonic() < deadline:
        time.sleep(0.1)
    return [len(while_running), "cancel" in failure[1], leftovers()]


def uneven():
    rows = context.parallelize([[(1,), (2,), (3,)], [], [(10,)]], 3).flatMap(lambda part: part)
    return halay.spark.run(totals, num_proc=3, data=rows, keep_partitions=True)


def reshuffled():
    """Gives two ranks two partitions of different sizes, as two files would."""
    frame = spark.range(90, numPartitions=1).union(spark.range(90, 121, numPartitions=1))
    return halay.spark.run(lambda rows: [row[0] for row in rows], num_proc=2, data=frame)


CASES = {
    "ranks": lambda: halay.spark.run(
        describe_rank, ["hi "], {"ending": "!"}, 3, 120, env={"NAME": "'$x'"}
    ),
    "uneven": uneven,
    "reshuffled": reshuffled,
    "raise": lambda: failure_of(faulty, ["raise"], num_proc=3),
    "kill": lambda: failure_of(faulty, ["kill"], num_proc=3, max_restarts=1),
    "freeze": lambda: failure_of(
        faulty, ["freeze"], num_proc=3, max_restarts=0, env={"HALAY_TIMEOUT": "10"}
    ),
    "restarted": restarted,
    "shared values": shared_values,
    "slots": lambda: failure_of(endless, num_proc=4, start_timeout=1),
    "bad launch": lambda: failure_of(endless, num_proc=3, extra_mpi_args="--no-such-flag"),
    "cancel": cancel,
}
(folder / "results.json").write_text(json.dumps({case: CASES[case]() for case in cases or CASES}))
spark.stop()
