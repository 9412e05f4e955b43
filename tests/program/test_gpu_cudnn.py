"""cuDNN's graphs, which the real cuDNN plans and a stand-in computes."""

import collections
import re

import pytest

import rig
from idx_files import write_fashion

IMAGES = """layer = [
  {type = "convolution", channels = 8, padding = 1},
  {type = "relu"},
  {type = "convolution", channels = 16, stride = 2, padding = 1},
  {type = "repeat", name = "block", times = DEPTH, layer = [
    {type = "convolution", channels = 16, padding = 1, bias = false},
    {type = "batch-norm", name = "norm"},
    {type = "add", from = ["block", "norm"]},
    {type = "relu"},
  ]},
  {type = "flatten"},
  {type = "dense", outputs = "classes"},
]"""
TOKENS = """input = "tokens"
layer = [
  {type = "embedding", width = 32},
  {type = "repeat", name = "block", times = DEPTH, layer = [
    {type = "layer-norm"},
    {type = "dense", outputs = 96},
    {type = "attention", heads = 2, causal = true, dropout = DROPOUT},
    {type = "dense", name = "attended", outputs = 32},
    {type = "add", name = "middle", from = ["block", "attended"]},
    {type = "rms-norm"},
    {type = "dense", name = "mixed", outputs = 32},
    {type = "add", from = ["middle", "mixed"]},
  ]},
  {type = "dense", outputs = "classes"},
]"""
SETTINGS = {"precision": "bf16", "optimizer": "sgd", "warmup_steps": 0}
SETTINGS |= {"global_batch": 12, "accumulate": 2, "steps": 6, "no_sync_batch_norm": True}
# Only a GPU stores activations as bfloat16. Its losses may differ by that type's last place.
TOLERANCE = 2**-7


@pytest.fixture
def front_end():
    rig.stand_ins()
    if not (rig.BUILD / "tests/cudnn_graph_support").exists():
        pytest.skip("the build found no front end of cuDNN; run scripts/setup --cudnn-frontend")


class Run:
    """Trains a small model, and keeps the stand-ins' trace."""

    def __init__(self, folder, kind, module="cuda", depth=2, dropout=0, **changes):
        folder.mkdir()
        model = folder / "model.toml"
        text = IMAGES if kind == "images" else TOKENS
        model.write_text(text.replace("DEPTH", str(depth)).replace("DROPOUT", str(dropout)))
        if kind == "images":
            values = {"data": write_fashion(folder, train=36, test=12, stride=4), "lr": 0.003}
        else:
            values = {"data": folder / "text.txt", "window": 9, "lr": 0.05}
            values["data"].write_text("To be or not to be, or to go. " * 40)
        values |= SETTINGS | {"model": model, "out": folder / "run", "device": "cuda"} | changes
        trace = folder / "trace"
        trace.touch()
        environment = rig.stand_ins(module, "nccl") | {"HALAY_STAND_IN_TRACE": trace}
        self.log = rig.train(env=environment, **values).log
        self.losses = rig.losses(values["out"])
        self.calls = collections.Counter(trace.read_text().splitlines())
        self.graphs = graphs_in(self.calls)

    def follows(self, other):
        return self.losses == pytest.approx(other.losses, rel=TOLERANCE)


def graphs_in(calls):
    """Names each graph that ran by its operations, or as attention if it has products."""
    names = {call.split("graph ")[1] for call in calls if call.startswith("run ")}
    attention = {2: "causal_attention", 5: "attention_gradient"}
    return {attention.get(name.count("matmul"), name) for name in names}


CONVOLUTIONS = {"convolution add relu", "input_gradient relu_gradient", "weight_gradient"}
BATCH_NORMS = {"batch_norm add relu", "batch_norm_gradient"}
NORMS = {"layer_norm", "layer_norm_gradient", "rms_norm", "rms_norm_gradient"}
ATTENTION = {"causal_attention", "attention_gradient"}


def conformance(cases, module="cuda", status=0, **variables):
    line = [rig.BUILD / "tests/conformance", "cuda-bf16", "--abort", cases]
    return rig.run(line, env=rig.stand_ins(module) | variables, status=status)


@pytest.mark.slow
def test_the_conformance_cases_reach_each_kind_of_graph(front_end, tmp_path):
    conformance("[graphs]", HALAY_STAND_IN_TRACE=tmp_path / "trace")
    graphs = graphs_in((tmp_path / "trace").read_text().splitlines())
    assert graphs >= CONVOLUTIONS | BATCH_NORMS | NORMS | ATTENTION | {"attention"}


@pytest.mark.parametrize(
    ("cases", "reason"),
    [
        ("attention whose scores*", "NaN on Hopper"),
        ("attention on heads that are not aligned", "multiple of 16 bytes"),
        ("causal attention with as many*", "decodes against a cache"),
        ("batch norm with aligned channels", "differ in type"),
    ],
)
def test_what_a_graph_would_get_wrong_takes_the_plain_path(cases, reason, front_end):
    assert reason in conformance(cases).log


def test_conformance_catches_a_wrong_graph(front_end):
    assert "relative_error" in conformance("convolutions with aligned*", "lost_sum", 1).out


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "graphs"), [("images", CONVOLUTIONS | BATCH_NORMS), ("tokens", NORMS | ATTENTION)]
)
def test_training_through_graphs_follows_the_cpu(kind, graphs, front_end, tmp_path):
    on_cpu = Run(tmp_path / "cpu", kind, ranks=3, device="cpu")
    fused = Run(tmp_path / "fused", kind, ranks=3)
    assert fused.graphs >= graphs
    assert "plain path" not in fused.log
    assert not any("nondeterministic" in call for call in fused.calls)
    assert fused.follows(on_cpu)

    plain = Run(tmp_path / "plain", kind, ranks=3, no_fused_kernels=True)
    assert not plain.graphs
    assert plain.follows(on_cpu)
    if kind == "images":
        assert not Run(tmp_path / "fault", kind, "lost_sum", ranks=3).follows(on_cpu)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["images", "tokens"])
def test_more_layers_and_steps_need_no_more_plans(kind, front_end, tmp_path):
    small = Run(tmp_path / "small", kind, no_eval=True, steps=3)
    large = Run(tmp_path / "large", kind, no_eval=True, steps=9, depth=4)
    assert large.calls["plan graph"] == small.calls["plan graph"] > 0


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["images", "tokens"])
def test_cudnns_graphs_are_replayed_inside_cuda_graphs(kind, front_end, tmp_path):
    def launches(run):
        return sum(count for call, count in run.calls.items() if call.startswith("run "))

    replayed = Run(tmp_path / "replayed", kind, steps=9)
    launched = Run(tmp_path / "launched", kind, steps=9, no_cuda_graphs=True)
    assert launches(replayed) < launches(launched)
    assert replayed.losses == launched.losses


@pytest.mark.parametrize("free", [False, True])
def test_only_no_deterministic_lets_attention_use_atomics(free, front_end, tmp_path):
    calls = Run(tmp_path / "run", "tokens", steps=1, no_deterministic=free).calls
    (gradient,) = [call for call in calls if call.count("matmul") == 5]
    # Atomics add up the queries' gradient in float32, which a last operation then converts.
    assert gradient.endswith("identity") == free


@pytest.mark.slow
def test_synchronised_batch_norm_takes_the_plain_path_and_says_so_once(front_end, tmp_path):
    values = {"ranks": 3, "no_sync_batch_norm": False}
    run = Run(tmp_path / "gpu", "images", **values)
    said = re.findall(r"(\w+) takes the plain path.*other ranks", run.log)
    assert said == ["batch_norm", "batch_norm_gradient"]
    assert not run.graphs & BATCH_NORMS
    assert run.follows(Run(tmp_path / "cpu", "images", device="cpu", **values))


@pytest.mark.slow
def test_attention_with_dropout_takes_the_plain_path_and_says_so_once(front_end, tmp_path):
    values = {"ranks": 3, "dropout": 0.3, "no_eval": True}
    run = Run(tmp_path / "gpu", "tokens", **values)
    said = re.findall(r"(\w+) takes the plain path.*dropout", run.log)
    assert said == ["attention", "attention_gradient"]
    assert run.graphs == NORMS
    assert run.follows(Run(tmp_path / "cpu", "tokens", device="cpu", **values))


def test_a_build_without_the_front_end_takes_the_plain_path_and_says_so_once(tmp_path):
    run = Run(tmp_path / "gpu", "images", "no_front_end")
    assert run.log.count("built without cuDNN's front end") == 1
    assert not run.graphs
    assert run.follows(Run(tmp_path / "cpu", "images", device="cpu"))


def test_bfloat16_is_refused_before_ampere(tmp_path):
    data = write_fashion(tmp_path, train=6, test=3, stride=4)
    values = {"model": "mnist-cnn", "data": data, "out": tmp_path / "run", "global_batch": 3}
    line = ["train", *rig.flags(device="cuda", precision="bf16", **values)]
    message = rig.refusal(line, line, line, env=rig.stand_ins() | {"HALAY_STAND_IN_CAPABILITY": 75})
    assert "needs a GPU of compute capability 8.0 (Ampere) or later" in message
    assert "has 7.5" in message
    assert not values["out"].exists()
