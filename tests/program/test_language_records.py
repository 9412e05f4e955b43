"""A transformer's weight decay, clipping and records on three ranks, against PyTorch in float64."""

import functools
import json
import math
import re

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import oracle
import rig
from oracle import safetensors_numpy, torch
from test_report import drawn, figure, report, rows

nn, functional = torch.nn, torch.nn.functional

PROGRAM = rig.BUILD / "tests/language_task"
SAMPLES, WINDOW, STEPS, CLIP_NORM, DECAY = 14, 6, 4, 0.3, 0.5
# These are the three ranks' shares of a batch of 7.
SHARES = [3, 2, 2]
OPTIMIZERS = {
    "sgd": functools.partial(torch.optim.SGD, lr=0.2, momentum=0.9),
    "rmsprop": functools.partial(torch.optim.RMSprop, lr=0.02, alpha=0.9),
    "adam": functools.partial(torch.optim.Adam, lr=0.02),
    "adamw": functools.partial(torch.optim.AdamW, lr=0.02),
}


class Twin(nn.Module):
    def __init__(self, vocabulary):
        super().__init__()
        self.words = nn.Embedding(vocabulary, 8)
        self.norm = nn.LayerNorm(8)
        self.qkv = nn.Linear(8, 24, bias=False)
        self.projection = nn.Linear(8, 8)
        self.head = nn.Linear(8, vocabulary)

    def forward(self, ids, targets):
        words = self.words(ids)
        heads = self.qkv(self.norm(words)).unflatten(2, (3, 2, 4))
        queries, keys, values = heads.permute(2, 0, 3, 1, 4)
        scores = queries @ keys.transpose(2, 3) / 2 + torch.full((WINDOW, WINDOW), -math.inf).triu(
            1
        )
        attended = (scores.softmax(3) @ values).transpose(1, 2).flatten(2)
        logits = self.head(words + self.projection(attended))
        return functional.cross_entropy(logits.flatten(0, 1), targets.flatten())


class Replica:
    """A twin with its optimizer and schedule."""

    def __init__(self, optimizer, vocabulary, weights):
        self.twin = oracle.load(Twin(vocabulary), weights)
        tensors = list(self.twin.parameters())
        groups = [
            {"params": [each for each in tensors if each.dim() > 1], "weight_decay": DECAY},
            {"params": [each for each in tensors if each.dim() == 1], "weight_decay": 0},
        ]
        self.optimizer = OPTIMIZERS[optimizer](groups)
        end = self.optimizer.defaults["lr"] / 10
        self.schedule = torch.optim.lr_scheduler.CosineAnnealingLR(self.optimizer, STEPS, end)

    def step(self, ids, targets, clip_norm):
        """Returns the sum of the losses, and the gradient's norm."""
        self.optimizer.zero_grad()
        loss = self.twin(ids, targets)
        loss.backward()
        norm = nn.utils.clip_grad_norm_(self.twin.parameters(), clip_norm)
        self.optimizer.step()
        self.schedule.step()
        return loss.item() * (targets >= 0).sum().item(), norm.item()


def write_data(folder, vocabulary):
    """Saves windows whose first 0 to 4 tokens are no targets."""
    torch.manual_seed(0)
    ids, targets = torch.randint(vocabulary, (2, SAMPLES, WINDOW))
    mask = torch.arange(WINDOW) >= torch.arange(SAMPLES)[:, None] % 5
    arrays = {"input": ids, "target": targets, "weight": mask}
    arrays = {name: each.float().numpy() for name, each in arrays.items()}
    safetensors_numpy.save_file(arrays, folder / "data.safetensors")
    return ids, targets.masked_fill(~mask, -100)


def train(folder, optimizer="adamw", variant="clipped", vocabulary=11, steps=STEPS, env=None):
    return rig.run([PROGRAM, folder, optimizer, variant, vocabulary, steps], ranks=3, env=env).log


def average(replicas):
    for tensors in zip(*(each.twin.parameters() for each in replicas), strict=True):
        mean = sum(each.data for each in tensors) / len(tensors)
        for each in tensors:
            each.data.copy_(mean)


@pytest.mark.parametrize(
    ("optimizer", "variant", "vocabulary", "device"),
    [
        *[(name, "clipped", 11, "cpu") for name in OPTIMIZERS],
        ("adamw", "unclipped", 11, "cpu"),
        ("sgd", "local-steps", 11, "cpu"),
        ("sgd", "split", 9000, "cpu"),
        ("sgd", "clipped", 150_000, "cpu"),
        ("adamw", "clipped", 11, "gpu"),
        ("sgd", "local-steps", 11, "gpu"),
    ],
)
def test_steps_and_their_records_are_pytorchs(optimizer, variant, vocabulary, device, tmp_path):
    ids, targets = write_data(tmp_path, vocabulary)
    env = rig.stand_ins() if device == "gpu" else None
    log = train(tmp_path, optimizer, variant, vocabulary, env=env)
    assert ("cpu (" in log) == (device == "cpu")

    shares = SHARES if variant == "local-steps" else [sum(SHARES)]
    replicas = [Replica(optimizer, vocabulary, tmp_path / "first.safetensors") for _ in shares]
    before = oracle.state(replicas[0].twin)
    clip_norm = math.inf if variant == "unclipped" else CLIP_NORM
    records = rig.metrics(tmp_path / "run")
    for record, batch in zip(records, 2 * torch.arange(SAMPLES).split(sum(SHARES)), strict=True):
        parts = zip(replicas, batch.split(shares), strict=True)
        results = [replica.step(ids[own], targets[own], clip_norm) for replica, own in parts]
        losses, norms = zip(*results, strict=True)
        loss = sum(losses) / (targets[batch] >= 0).sum().item()
        assert max(norms) > CLIP_NORM
        assert record["loss"] == pytest.approx(loss, rel=1e-5)
        assert record["perplexity"] == pytest.approx(math.exp(loss), rel=1e-4)
        assert record["gradient_norm"] == pytest.approx(max(norms), rel=1e-5)
        assert record["tokens_per_second"] == pytest.approx(WINDOW * record["samples_per_second"])
        if record["step"] % 2 == 0:
            average(replicas)

    saved = safetensors_numpy.load_file(tmp_path / "run/model.safetensors")
    errors = oracle.update_errors(before, saved, oracle.state(replicas[0].twin))
    assert oracle.beyond(2e-4, errors) == {}

    scored = rig.metrics(tmp_path / "run", "eval")[-1]
    assert scored["loss"] == pytest.approx(replicas[0].twin(ids, targets).item(), rel=1e-5)
    assert scored["targets"] == (targets >= 0).sum()
    assert not (tmp_path / "run/confusion.json").exists()
    assert '"metric":"loss"' in (tmp_path / "run/history.jsonl").read_text()


def test_a_resumed_runs_figures_reach_the_log_the_events_and_the_report(tmp_path, tmp_path_factory):
    unbroken = tmp_path_factory.mktemp("unbroken")
    for folder in tmp_path, unbroken:
        write_data(folder, 11)
    log = train(unbroken)
    run = tmp_path / "run"
    train(tmp_path, steps=3)
    (run / "checkpoints/step-3.safetensors").unlink()
    train(tmp_path)

    steps, scores = rig.metrics(run), rig.metrics(run, "eval")
    untimed = dict.fromkeys(["samples_per_second", "tokens_per_second"])
    assert [each | untimed for each in steps] == [
        each | untimed for each in rig.metrics(unbroken / "run")
    ]
    assert scores == rig.metrics(unbroken / "run", "eval")

    figures = r"loss \S+, perplexity (\S+), gradient norm (\S+), (\S+) tokens/s"
    lines = np.array(re.findall(r"step \d/4: " + figures, log), float)
    fields = ["perplexity", "gradient_norm", "tokens_per_second"]
    recorded = np.array([[each[name] for name in fields] for each in rig.metrics(unbroken / "run")])
    assert lines[:, :2] == pytest.approx(recorded[:, :2], rel=0.01)
    assert lines[:, 2] == pytest.approx(recorded[:, 2], abs=0.5)
    mean_norm = re.search("up to step 4: train " + figures, log)[2]
    assert float(mean_norm) == pytest.approx(recorded[2:, 1].mean(), rel=0.01)

    events = EventAccumulator(str(run / "tensorboard")).Reload()
    page, _ = report(run)
    for title, section, field in [
        ("Perplexity", "train", "perplexity"),
        ("Perplexity", "validation", "perplexity"),
        ("Gradient norm", "train", "gradient_norm"),
        ("Tokens a second", "train", "tokens_per_second"),
    ]:
        records, kind = (steps, "train") if section == "train" else (scores, "test")
        found = [(each.step, each.value) for each in events.Scalars(f"{section}/{field}")]
        assert found == [(each["step"], np.float32(each[field])) for each in records]
        _, values = drawn(figure(page, title), f"g[@class='{kind} run0']/polyline")
        expected = [each[field] for each in records]
        assert values == pytest.approx(expected, abs=max(expected) / 500)

    overview = dict(zip(*rows(page, "*[@id='runs']"), strict=True))
    assert overview["Perplexity"] == f"{scores[-1]['perplexity']:.5g}"
    speeds = sorted(each["tokens_per_second"] for each in steps)
    assert speeds[1] - 0.1 <= float(overview["Tokens/s, median"]) <= speeds[2] + 0.1


def test_a_perplexity_that_overflows_loses_no_line_of_the_report(out):
    out.mkdir()
    pairs = enumerate([(2, math.exp(2)), (400, math.exp(400)), (800, None)], 1)
    with (out / "metrics.jsonl").open("w") as file:
        for step, (loss, perplexity) in pairs:
            record = {"event": "step", "step": step, "epoch": 1}
            print(json.dumps(record | {"loss": loss, "perplexity": perplexity}), file=file)
    page, log = report(out)
    assert log == ""
    assert len(figure(page, "Perplexity").find("g/polyline").get("points").split()) == 3
