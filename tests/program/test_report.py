"""`halay report`, read with html5lib, and the event files, read with TensorBoard's own code."""

import csv
import json
import shutil
from collections import Counter

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import rig
from idx_files import TEST_LABELS, fashion
from jobs import ENDLESS, Job, steps_in, train_line
from pages import drawn, figure, report, rows
from searches import leaderboard

HOSTILE = "<script>alert(1)<\\script>'\"><img src=x onerror=alert(1)>&amp;{}{0}"


@pytest.fixture(scope="module")
def resumed(small_data, tmp_path_factory):
    """Makes a run that took steps 5 and 6 twice, as a resume after a crash does."""
    out = tmp_path_factory.mktemp("resumed") / "run"
    values = {"data": small_data, "out": out, "global_batch": 16}
    rig.train(steps=6, ranks=2, **values)
    (out / "checkpoints/step-6.safetensors").unlink()
    rig.train(epochs=3, ranks=3, env={"HALAY_RESTART_COUNT": 1}, **values)
    return out


@pytest.fixture
def copy(resumed, out):
    return shutil.copytree(resumed, out, ignore=shutil.ignore_patterns("*.safetensors", "*.html"))


def test_staleness_is_drawn_and_given_for_each_rank(tiny_data, out):
    rig.train(data=tiny_data, out=out, batch=2, steps=20, sync="adag", sync_every=2, ranks=3)
    page, _ = report(out)
    records = rig.metrics(out)
    values = drawn(figure(page, "Staleness"), "g[@class='train run0']/polyline")[1]
    assert values == pytest.approx([record["staleness"] for record in records], abs=0.05)
    for rank, row in enumerate(rows(page, "div[@class='workers']")[1:]):
        own = [record["staleness"] for record in records if record["rank"] == rank]
        assert row == [str(rank), str(len(own)), f"{np.mean(own):.1f}", str(max(own))]
    assert rank == 2


def test_the_curves_are_the_metrics(resumed):
    page, _ = report(resumed, ranks=3)
    assert (resumed / "report.html").exists()
    for title, event, field in [
        ("Loss", "step", "loss"),
        ("Loss", "eval", "loss"),
        ("Accuracy", "step", "accuracy"),
        ("Accuracy", "eval", "accuracy"),
        ("Samples", "step", "samples_per_second"),
        ("Learning rate", "step", "lr"),
    ]:
        kind = {"step": "train", "eval": "test"}[event]
        steps, values = drawn(figure(page, title), f"g[@class='{kind} run0']/polyline")
        records = rig.metrics(resumed, event)
        expected = [record[field] for record in records]
        assert steps == pytest.approx([record["step"] for record in records], abs=0.01)
        assert values == pytest.approx(expected, abs=max(expected) / 500)


def test_the_tables(resumed, small_data, tmp_path):
    page, _ = report(resumed)
    last = rig.metrics(resumed, "eval")[-1]
    overview = rows(page, "*[@id='runs']")[1]
    assert overview[:5] == [str(resumed), "mnist-cnn", "3", "12", "3"]
    assert overview[5:7] == [f"{last['loss']:#.4g}", f"{last['accuracy']:.4f}"]
    assert ["global-batch", "16"] in rows(page, "*[@id='settings']")

    launches = rows(page, "*[@class='launches']")[1:]
    assert [(*row[:2], row[3][-1]) for row in launches] == [
        ("start", "1", "2"),
        ("restart 1", "5", "3"),
    ]
    assert "after step 4" in "".join(figure(page, "Loss").itertext())

    history = map(json.loads, (resumed / "history.jsonl").read_text().splitlines())
    on_three = [each for each in history if len(each.get("data", [])) == 3]
    parts = [[each[part] for part in ("data", "compute", "waiting")] for each in on_three]
    seconds = np.sum(parts, axis=0).T
    shown = [[float(cell[:-1]) for cell in row[2:5]] for row in rows(page, "*[@class='times']")[1:]]
    assert shown == pytest.approx(100 * seconds / seconds.sum(axis=1, keepdims=True), abs=0.06)

    guesses = rig.predictions(resumed / "model.safetensors", small_data, tmp_path / "guesses.csv")
    pairs = Counter(
        (fashion(TEST_LABELS)[i], int(row["prediction"])) for i, row in enumerate(guesses)
    )
    matrix = [row[1:] for row in rows(page, "*[@class='confusion']")[1:]]
    assert matrix == [[str(pairs[label, guess]) for guess in range(10)] for label in range(10)]


def test_several_runs_are_drawn_together(resumed, tiny_data, out, tmp_path):
    rig.train(data=tiny_data, out=out, steps=2, optimizer="sgd", no_eval=True)
    page, _ = report(resumed, f"{out}/", out, out=tmp_path / "new/both.html")
    assert [row[0] for row in rows(page, "*[@id='runs']")[1:]] == [str(resumed), str(out)]
    steps, values = drawn(figure(page, "Loss"), "g[@class='train run1']/polyline")
    assert (steps, values) == (pytest.approx([1, 2], 0.01), pytest.approx(rig.losses(out), 0.01))
    different = [row[0].text for row in page.findall(".//tr[@class='differs']")]
    assert "optimizer" in different
    assert "seed" not in different


@pytest.mark.parametrize(("metric", "choose"), [("loss", min), ("accuracy", max)])
def test_the_best_is_by_the_runs_metric(metric, choose, tiny_data, out):
    rig.train(data=tiny_data, out=out, epochs=4, metric=metric, validation=0.2)
    by_loss = sorted(rig.metrics(out, "eval")[:-1], key=lambda record: record["loss"])
    best = choose(by_loss, key=lambda record: record[metric])
    name, value, *_, step = rows(report(out)[0], "*[@id='runs']")[1][9].split()
    assert (name, int(step)) == (metric, best["step"])
    assert float(value) == pytest.approx(best[metric], 1e-3)


def test_a_search_and_its_refit(tiny_data, out, tmp_path):
    (tmp_path / "space.toml").write_text("lr = [1e-5, 1e-2, 1e30]\nwidth = [8, 16]")
    values = {"model": rig.EXAMPLES / "mlp.toml", "data": tiny_data, "steps": 5, "refit": True}
    rig.halay("search", space=tmp_path / "space.toml", out=out, **values)
    page, _ = report(out)
    with (out / "trials.csv").open() as file:
        trials = list(csv.DictReader(file))
    head, *shown = rows(page, "*[@class='search']")
    assert head[:3] == ["trial", "status", "accuracy"]
    expected = [(trial["trial"], trial["status"], trial["error"]) for trial in trials]
    assert [(*row[:2], row[-1]) for row in shown] == expected
    assert {trial["status"] for trial in trials} == {"finished", "failed"}
    assert float(shown[0][2]) == pytest.approx(float(trials[0]["score"]), 1e-3)
    assert rows(page, "*[@id='runs']")[1][0] == str(out / "refit")


def test_curves_by_samples_and_by_time_leave_out_the_wait_between_launches(copy):
    for name in ("metrics.jsonl", "history.jsonl"):
        records = rig.records(copy / name)
        for record in records:
            # Each step takes 2 s, and the second launch comes a day after the first.
            is_later = record["step"] > 4 or record.get("restart") == 1
            record["time"] = 1e9 + 2 * record["step"] + 86400 * is_later
        (copy / name).write_text("".join(json.dumps(record) + "\n" for record in records))
    page, _ = report(copy)
    shape = "g[@class='test run0']/polyline"
    assert drawn(figure(page, "Loss", "samples"), shape)[0] == pytest.approx([62, 124, 186], 0.01)
    assert drawn(figure(page, "Loss", "time"), shape)[0] == pytest.approx([8, 16, 24], 0.01)


@pytest.mark.parametrize("first", [2.3, 1e12])
def test_a_folder_of_runs_of_which_one_explodes_keeps_its_axis(first, copy, tmp_path):
    alone = figure(report(copy)[0], "Loss")
    (tmp_path / "wild").mkdir()
    records = [{"event": "step", "step": i + 1, "loss": first * 30**i} for i in range(10)]
    (tmp_path / "wild/metrics.jsonl").write_text("".join(json.dumps(r) + "\n" for r in records))
    page, _ = report(tmp_path)
    assert [row[-1] for row in rows(page, "*[@id='runs']")] == ["State", "finished", "failed"]
    shape = "g[@class='train run0']/polyline"
    assert figure(page, "Loss").find(shape).get("points") == alone.find(shape).get("points")
    assert "outliers are cut off" in "".join(page.itertext())


def test_a_searchs_charts_have_its_trials(tiny_data, out, tmp_path):
    (tmp_path / "space.toml").write_text(
        "width = { min = 4, max = 64 }\noptimizer = ['sgd', 'adam']"
    )
    values = {"model": rig.EXAMPLES / "mlp.toml", "data": tiny_data, "epochs": 3, "trials": 8}
    rig.halay("search", space=tmp_path / "space.toml", out=out, **values)
    page, _ = report(out)
    trials = leaderboard(out)
    curve = drawn(figure(page, "Each trial's accuracy"), "g[@class='test run0']/polyline")[1]
    evaluations = rig.metrics(out / "trials" / trials[0]["trial"], "eval")
    assert curve == pytest.approx([each["accuracy"] for each in evaluations], abs=0.002)
    assert len(figure(page, "Each trial's accuracy").findall("g")) == 8

    widths, scores = drawn(figure(page, "The accuracy against width"), "circle")
    assert widths[::-1] == pytest.approx([int(row["width"]) for row in trials], abs=0.1)
    assert scores[::-1] == pytest.approx([float(row["score"]) for row in trials], abs=0.002)
    assert {"adam", "sgd"} < set(figure(page, "The accuracy against optimizer").itertext())
    seconds, best = drawn(figure(page, "The best accuracy"), "g/polyline")
    assert (list(seconds), list(best)) == (sorted(seconds), sorted(best))
    assert best[-1] == pytest.approx(float(trials[0]["score"]), abs=0.002)


def test_a_run_that_is_still_going_is_not_disturbed(tiny_data, out, tmp_path):
    with Job(train_line(tiny_data, out, **ENDLESS), tmp_path) as job:
        job.wait_for(lambda: steps_in(out) > 2)
        page, log = report(out)
        shown = int(rows(page, "*[@id='runs']")[1][3])
        assert (shown > 2, log) == (True, "")
        job.wait_for(lambda: steps_in(out) > shown)


@pytest.mark.slow
def test_a_million_steps_make_a_small_page_that_keeps_a_spike(out):
    out.mkdir()
    with (out / "metrics.jsonl").open("w") as file:
        for step in range(1, 10**6 + 1):
            loss = 9 if step == 612345 else 3 - 2e-6 * step
            file.write(f'{{"event":"step","step":{step},"epoch":1,"loss":{loss}}}\n')
    chart = figure(report(out)[0], "Loss")
    assert (out / "report.html").stat().st_size < 100_000
    steps, values = drawn(chart, "g/polyline")
    assert values == pytest.approx(3 - 2e-6 * steps, abs=0.01)
    steps, values = drawn(chart, "g/polygon")
    assert values.max() == pytest.approx(9, abs=0.01)
    assert steps[values.argmax()] == pytest.approx(612345, abs=4096)


def test_users_text_stays_text(copy):
    def change(name, **fields):
        first = json.JSONDecoder().raw_decode((copy / name).read_text())[0]
        (copy / name).write_text(json.dumps(first | fields) + "\n")

    change("run.json", model=HOSTILE, settings={HOSTILE: HOSTILE})
    change("confusion.json", classes=[HOSTILE] * 10)
    change("history.jsonl", device=HOSTILE, hosts=[HOSTILE])
    search = copy.with_name("search")
    search.mkdir()
    (search / "search.json").write_text("{}")
    with (search / "trials.csv").open("w") as file:
        csv.writer(file).writerows([["trial", HOSTILE], [1, HOSTILE], [2, "'=1+1"]])
    folder = copy.rename(copy.with_name(HOSTILE))

    page, _ = report(folder, search)
    assert not {"script", "img", "link"} & {element.tag for element in page.iter()}
    attributes = [item for element in page.iter() for item in element.items()]
    assert not [name for name, _ in attributes if name.startswith("on") or name == "src"]
    assert all(value.startswith("#") for name, value in attributes if name == "href")
    assert rows(page, "*[@id='runs']")[1][:2] == [str(folder), HOSTILE]
    assert rows(page, "*[@id='settings']")[1] == [HOSTILE, HOSTILE]
    assert rows(page, "*[@class='launches']")[1][4] == HOSTILE
    assert rows(page, "*[@class='search']") == [["trial", HOSTILE], ["1", HOSTILE], ["2", "=1+1"]]
    assert page.find(".//*[@class='confusion']//td").get("title").startswith(HOSTILE)


def test_damage_is_left_out_with_a_warning_but_an_unfinished_line_without(copy):
    path = copy / "metrics.jsonl"
    whole = path.read_text()
    path.write_text(whole + '{"event":"step","step":13,"lo')
    page, log = report(copy)
    assert (rows(page, "*[@id='runs']")[1][3], log) == ("12", "")

    huge = '{"event":"step","step":99,"epoch":1,"loss":1e300}'
    path.write_text(whole + f'\0\0\n[]\n{{"event":"eval","step":-1}}\n{huge}\n')
    (copy / "confusion.json").write_text('{"step":1,"classes":[],"counts":[1,2,3]}')
    page, log = report(copy)
    assert f"4 damaged lines left out, from line {whole.count(chr(10)) + 1} on" in log
    assert "confusion.json: is damaged" in log
    assert rows(page, "*[@id='runs']")[1][3] == "12"


@pytest.mark.parametrize("losses", [[], [0], [2, 2], [-1, None, 1e-300], [1e-9, 1e30]])
def test_odd_values_give_a_finite_drawing(losses, out):
    out.mkdir()
    records = [{"event": "step", "step": i, "epoch": 1, "loss": x} for i, x in enumerate(losses, 1)]
    (out / "metrics.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    page, log = report(out)
    points = " ".join(line.get("points") for line in page.iter("polyline")).replace(",", " ")
    coordinates = np.array(points.split(), float)
    assert (len(coordinates), log) == (2 * sum(loss is not None for loss in losses), "")
    assert ((coordinates >= 0) & (coordinates <= 560)).all()


def test_bad_arguments_are_refused_once_and_overwrite_nothing(copy, tmp_path):
    before = rig.contents(tmp_path)
    for arguments, cause in [
        ([], "report needs a folder"),
        ([copy, tmp_path / "gone"], "gone: No such file"),
        ([copy / "run.json"], "is not a folder"),
        ([copy / "tensorboard"], "holds no run and no search"),
        ([copy, "--out", copy / "metrics.jsonl"], "ends in .html"),
    ]:
        assert cause in rig.halay("report", *arguments, status=2).errors[0]
    assert "has no flag --open" in rig.refusal(*[["report", copy, "--open"]] * 3)
    assert rig.contents(tmp_path) == before


def test_tensorboard_reads_each_step_once_after_a_resume(resumed):
    events = EventAccumulator(str(resumed / "tensorboard")).Reload()
    fields = {
        "step": ["loss", "accuracy", "lr", "samples_per_second"],
        "eval": [
            "loss",
            "accuracy",
            "balanced_accuracy",
            "precision",
            "recall",
            "f1",
            "iou",
            "auc",
        ],
    }
    assert len(events.Tags()["scalars"]) == 12
    [text] = events.Tensors("settings")[-1].tensor_proto.string_val
    assert json.loads(text)["settings"] == rig.settings(resumed)
    assert list(events.PluginTagToContent("text")) == ["settings"]
    for section, event in [("train", "step"), ("test", "eval")]:
        for field in fields[event]:
            found = [(each.step, each.value) for each in events.Scalars(f"{section}/{field}")]
            records = rig.metrics(resumed, event)
            assert found == [(record["step"], np.float32(record[field])) for record in records]
