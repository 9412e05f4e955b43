"""Whole jobs of the front ends for TensorFlow, Keras and torch.distributed, on the real frameworks.

The suites in tests/front_ends/ run on each of three ranks.
"""

import re
import textwrap

import numpy as np
import pytest

import manual
import rig

pytestmark = pytest.mark.slow
long = pytest.mark.front_ends

SCRIPTS = rig.ROOT / "tests/program/scripts"
RUN = [rig.HALAY, "run"]
# With one thread, an op that blocks holds back all others.
SETTINGS = {"HALAY_TIMEOUT": 200, "TF_NUM_INTEROP_THREADS": 1, "TF_CPP_MIN_LOG_LEVEL": 2}
BACK_ENDS = ["tensorflow", "jax", "torch"]


def run_suites(python, names, *options, launcher=None, **env):
    paths = [rig.ROOT / f"tests/front_ends/test_{name}.py" for name in names]
    suite = rig.suite(python, *options, *paths)
    outcome = rig.run([*(launcher or rig.launcher(3)), *suite], env=SETTINGS | env)
    assert len(re.findall(r"\d+ passed", outcome.out)) == 3


def test_each_front_end_gives_the_one_process_answer(frameworks_python):
    names = ["tf_training", "keras", "dist_training"]
    run_suites(frameworks_python, names, "-k", "one_process_answer")


@long
def test_tensorflow(frameworks_python):
    run_suites(frameworks_python, ["tf_collectives", "tf_training", "tf_session"])


@long
def test_tensorflows_collectives_on_several_threads(frameworks_python):
    run_suites(frameworks_python, ["tf_collectives"], TF_NUM_INTEROP_THREADS=4)


@long
@pytest.mark.parametrize("back_end", BACK_ENDS)
def test_keras(back_end, frameworks_python):
    run_suites(frameworks_python, ["keras"], KERAS_BACKEND=back_end)


@long
def test_torch_distributed(frameworks_python):
    run_suites(frameworks_python, ["dist_collectives", "dist_training"])


@long
@pytest.mark.cluster
def test_torch_distributed_across_hosts(frameworks_python):
    names, skipped = ["dist_collectives", "dist_training"], "not group_is_the_job"
    env = {"GLOO_SOCKET_IFNAME": "eth0"}
    run_suites(frameworks_python, names, "-k", skipped, launcher=rig.on_hosts(2, 1), **env)


@long
def test_halay_torch_on_todays_pytorch(frameworks_python):
    suite = rig.suite(frameworks_python, rig.ROOT / "tests/ranks")
    assert "skipped" not in rig.run(suite, 3, SETTINGS).out


@long
@pytest.mark.parametrize("library", ["lightning", "trainer"])
@pytest.mark.parametrize(
    ("launcher", "back_end"), [("mpirun", "halay"), ("run", "halay"), ("run", "gloo")]
)
def test_a_librarys_trainer(library, launcher, back_end, frameworks_python, tmp_path):
    start = rig.launcher(3) if launcher == "mpirun" else [*RUN, "-np", 3]
    script = [frameworks_python, SCRIPTS / "library_trainers.py", library, back_end, tmp_path]
    assert rig.run([*start, *script]).out.count(f"matched on {back_end}") == 3


@long
@pytest.mark.parametrize("back_end", BACK_ENDS)
def test_a_keras_job_that_loses_a_rank_ends_like_an_unbroken_one(
    back_end, frameworks_python, tmp_path
):
    results = []
    for faults in [], [1]:
        line = [*RUN, "--as-horovod", "-np", 3, "--reset-limit", 1, frameworks_python]
        script = [SCRIPTS / "keras_elastic.py", tmp_path, *faults]
        log = rig.run(
            [*line, *script], env=SETTINGS | {"KERAS_BACKEND": back_end}, cwd=tmp_path
        ).log
        assert ("going on from commit 1" in log) == bool(faults)
        results.append(np.load(tmp_path / "weights.npy"))
    np.testing.assert_array_equal(*results)


CALLS = {
    "tensorflow": """
        import tensorflow as tf, halay.tensorflow as hvd
        hvd.init()
        call = tf.function(lambda: hvd.allreduce(tf.ones(2)))""",
    "keras": """
        import keras, numpy as np, halay.keras as hvd
        hvd.init()
        model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
        model.compile(hvd.DistributedOptimizer(keras.optimizers.Adam()), "mse")
        call = lambda: model.fit(np.ones((2, 1)), np.ones((2, 1)), verbose=0)""",
    "all_reduce": """
        import torch, torch.distributed as dist, halay.torch as hvd
        dist.init_process_group("halay")
        call = lambda: dist.all_reduce(torch.ones(2))""",
    "recv": """
        import torch, torch.distributed as dist, halay.torch as hvd
        dist.init_process_group("halay")
        call = lambda: dist.recv(torch.ones(2), 1)""",
    "new_group": """
        import torch.distributed as dist, halay.torch as hvd
        dist.init_process_group("halay")
        call = dist.new_group""",
}


@long
@pytest.mark.parametrize("fault", ["sys.exit()", "os.kill(os.getpid(), signal.SIGSTOP)"])
@pytest.mark.parametrize("call", CALLS)
def test_a_lost_rank_is_named(call, fault, frameworks_python):
    text = (
        textwrap.dedent(CALLS[call])
        + f"\nimport os, signal, sys\n{fault} if hvd.rank() == 1 else call()"
    )
    env = SETTINGS | {"HALAY_TIMEOUT": 10, "KERAS_BACKEND": "jax" if call == "keras" else None}
    log = rig.run([frameworks_python, "-c", text], 3, env, status=1).log
    assert re.search(r"HorovodInternalError: .*rank 1 on ", log), log


@long
def test_launchers_that_start_no_mpi_job_are_refused(frameworks_python, tmp_path):
    start = "import torch.distributed as dist, halay.torch\ndist.init_process_group('halay'{})"
    (tmp_path / "train.py").write_text(start.format(""))
    torchrun = [frameworks_python, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    log = rig.run([*torchrun, "--master-addr=127.0.0.1", tmp_path / "train.py"], status=1).log
    assert "as under torchrun" in log
    assert "start the job with `halay run -np 2`" in log
    spawned = [frameworks_python, "-c", start.format(", rank=1, world_size=4")]
    assert "start the job with `halay run -np 4`" in rig.run(spawned, status=1).log


@long
def test_a_group_can_start_again_and_a_lone_rank_needs_no_launcher(frameworks_python):
    text = """
        import torch, torch.distributed as dist, halay.torch
        for _ in range(3):
            dist.init_process_group("halay")
            dist.all_reduce(count := torch.ones(1), group=dist.new_group())
            assert count == dist.get_world_size()
            dist.destroy_process_group()"""
    for ranks in None, 3:
        rig.run([frameworks_python, "-c", textwrap.dedent(text)], ranks)


@long
@pytest.mark.parametrize("framework", ["torch", "tensorflow"])
@pytest.mark.parametrize("first", ["halay.numpy", "halay.{}", "{}"])
def test_the_order_of_imports_does_not_matter(framework, first, frameworks_python):
    text = f"import {first.format(framework)}, {framework}, halay.{framework} as hvd\n"
    text += f"hvd.init(); print(float(hvd.allreduce({framework}.ones(()), op=hvd.Sum)))"
    assert rig.run([frameworks_python, "-c", text], 2).out.count("2.0") == 2


@long
@pytest.mark.parametrize(
    ("page", "part"),
    [
        ("tensorflow.md", "DistributedGradientTape"),
        ("keras.md", "model.fit"),
        ("torch-distributed.md", "DistributedDataParallel"),
    ],
)
def test_the_manuals_scripts_learn(page, part, frameworks_python, tmp_path):
    (tmp_path / "train.py").write_text(manual.code(page, part))
    out = rig.run([*RUN, "-np", 3, frameworks_python, "train.py"], env=SETTINGS, cwd=tmp_path).out
    assert 0 <= float(out.split()[-1]) < 1e-3
