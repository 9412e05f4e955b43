"""--early-stop, the best weights, and the confusion matrix."""

import json

import rig


def test_a_run_stops_after_its_patience_and_keeps_the_best(tiny_data, tmp_path):
    values = {"model": rig.EXAMPLES / "mlp.toml", "data": tiny_data, "lr": 0.03, "metric": "loss"}
    values |= {"early_stop": 3, "ranks": 3, "global_batch": 10}
    out = tmp_path / "unbroken"
    assert "stopping early" in rig.train(out=out, epochs=200, **values).log
    *evaluations, test = rig.metrics(out, "eval")
    best = min(evaluations, key=lambda record: record["loss"])
    assert evaluations[-1]["epoch"] == best["epoch"] + 3
    score = rig.halay("eval", weights=out / "best.safetensors", data=tiny_data, json=True).json()
    assert score["loss"] == test["loss"]
    counts = json.loads((out / "confusion.json").read_text())["counts"]
    assert (sum(counts), sum(counts[::11])) == (11, test["correct"])

    for epochs in best["epoch"] + 1, 200, 300:
        rig.train(out=tmp_path / "resumed", epochs=epochs, **values)
    resumed = rig.metrics(tmp_path / "resumed", "eval")
    assert [record for record in resumed if record["split"] == "validation"] == evaluations
    assert resumed[-1] == test
