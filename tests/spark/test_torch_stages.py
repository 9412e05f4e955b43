"""TorchEstimator and TorchModel, against plain PyTorch in one process."""

import copy
import dataclasses
import io
import os
import socket

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import manual
from frames import accuracy_of_example, column, png_files, uneven
from halay.spark import RankError, TorchEstimator, TorchModel
from halay.spark._fitting import _show_only_own_gpu
from halay.spark._state_copy import DriversCopy
from pictures import pictures
from torch_parts import FaultyLoss, TwoHeads, accuracy

RANDOM = np.random.default_rng(0)
ROWS, HELD = 38, 7
PIXELS = RANDOM.normal(size=(ROWS + HELD, 9)).astype(np.float32)
IDS, CLASSES = RANDOM.integers(0, 4, len(PIXELS)), RANDOM.integers(0, 3, len(PIXELS))
NUMBERS, WEIGHTS = RANDOM.random((2, len(PIXELS))).astype(np.float32)


@pytest.fixture(scope="module")
def frame(spark):
    columns = PIXELS, IDS, CLASSES.astype(float), NUMBERS, WEIGHTS, np.arange(len(PIXELS)) >= ROWS
    schema = "pixels array<float>, id int, kind double, number float, weight float, held boolean"
    return uneven(spark, list(zip(*(each.tolist() for each in columns), strict=True)), schema)


def flat(module):
    return torch.cat([each.double().flatten() for each in module.state_dict().values()]).numpy()


def inputs(rows):
    return torch.tensor(PIXELS[rows]).view(-1, 1, 3, 3), torch.tensor(IDS[rows])


# Shares of 4, 4, 4 end with 1, 1, 0 rows, and those of 5, 5, 5 with 3, 3, 2.
@pytest.mark.parametrize(
    ("batch_size", "passes", "weighted"),
    [(4, 1, False), pytest.param(5, 2, True, marks=pytest.mark.front_ends)],
)
def test_three_ranks_give_the_one_process_answer(batch_size, passes, weighted, frame, tmp_path):
    torch.manual_seed(0)
    module, by_class = TwoHeads(), torch.tensor([1.0, 5.0, 0.2])
    before = flat(module)
    estimator = TorchEstimator(
        model=module,
        optimizer=torch.optim.SGD(module.parameters(), 0.02, momentum=0.9),
        loss=[nn.CrossEntropyLoss(by_class), nn.functional.mse_loss],
        loss_weights=[1, 0.5],
        metrics=[accuracy],
        feature_cols=["pixels", "id"],
        input_shapes=[[-1, 1, 3, 3], [-1]],
        label_cols=["kind", "number"],
        sample_weight_col="weight" if weighted else None,
        validation="held",
        num_proc=3,
        batch_size=batch_size,
        backward_passes_per_step=passes,
        epochs=2,
        shuffle=False,
    )
    estimator.save(str(tmp_path / "estimator"))
    fitted = TorchEstimator.load(str(tmp_path / "estimator")).fit(frame)
    assert np.array_equal(flat(module), before)

    oracle = copy.deepcopy(module)
    optimizer = torch.optim.SGD(oracle.parameters(), 0.02 * 3, momentum=0.9)

    def loss_of(rows):
        logits, numbers = oracle(*inputs(rows))
        classes, weights = torch.tensor(CLASSES[rows]), torch.tensor(WEIGHTS[rows])
        terms = nn.functional.cross_entropy(logits, classes, by_class, reduction="none")
        squares = 0.5 * (numbers - torch.tensor(NUMBERS[rows])) ** 2
        weights = weights if weighted else 1
        return (terms * weights).sum() / by_class[classes].sum() + (squares * weights).mean()

    batches = np.split(np.arange(ROWS), range(3 * batch_size, ROWS, 3 * batch_size))
    for _ in range(2):
        for first in range(0, len(batches), passes):
            optimizer.zero_grad()
            sum(map(loss_of, batches[first : first + passes])).backward()
            optimizer.step()
    # In a batch that every rank takes whole, the running variance counts each row three times.
    module = fitted.getModel()
    assert module.body[1].running_var == pytest.approx(oracle.body[1].running_var, rel=0.02)
    oracle.body[1].running_var = module.body[1].running_var
    assert flat(module) == pytest.approx(flat(oracle.eval()), abs=1e-5)
    assert type(module.body[1]) is nn.BatchNorm2d

    held, last = np.arange(ROWS, ROWS + HELD), fitted.getHistory()[1]["validation"]
    logits, numbers = (each.detach().numpy() for each in oracle(*inputs(slice(None))))
    assert last["loss"] == pytest.approx(loss_of(held).item(), rel=1e-4)
    right = np.mean(logits[held].argmax(1) == CLASSES[held])
    assert last["all_metrics"][0]["accuracy"] == pytest.approx(right)

    fitted.setOutputCols(["logits", "guess"]).save(str(tmp_path / "model"))
    model = TorchModel.load(str(tmp_path / "model"))
    scored = model.transform(frame).cache()
    assert column(scored, "logits") == pytest.approx(logits, abs=1e-4)
    assert column(scored, "guess") == pytest.approx(numbers, abs=1e-4)
    model.register("both")
    found = column(frame.selectExpr("both(pixels, id).guess"), "*")
    assert found == pytest.approx(numbers, abs=1e-4)


def regression(loss, **params):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(9, 8), nn.Dropout(0.3), nn.Linear(8, 1))
    optimizer = torch.optim.Adam(module.parameters(), 0.01)
    columns = {"feature_cols": ["pixels"], "label_cols": ["number"], "batch_size": 5, "num_proc": 3}
    return TorchEstimator(model=module, optimizer=optimizer, loss=loss, **columns | params)


@pytest.mark.front_ends
def test_a_lost_rank_and_a_run_id_resume_exactly(frame, tmp_path):
    kept = regression(nn.MSELoss(), store=tmp_path, run_id="kept", epochs=1)
    kept.fit(frame)
    resumed = kept.setEpochs(4).fit(frame.repartition(2))
    with pytest.warns(RuntimeWarning, match="result from rank 2 on [^,]*; restart 1 of 3"):
        restarted = regression(FaultyLoss("kill", tmp_path), epochs=4).fit(frame)
    # An epoch has three steps, so two epochs were saved before call 8.
    assert (tmp_path / "calls1").read_text() == "6"
    assert np.array_equal(flat(restarted.getModel()), flat(resumed.getModel()))
    assert restarted.getHistory() == resumed.getHistory()
    with pytest.raises(ValueError, match=r"the rate times num_proc was \[0.03\], not \[0.3\]"):
        kept.fit(frame, {kept.lr: 0.1})
    with pytest.raises(ValueError, match=r"the loss was \['MSELoss'\], not \['L1Loss'\]"):
        kept.fit(
            frame, {kept.loss: nn.L1Loss(), kept.num_proc: 1, kept.batch_size: 15, kept.lr: 0.03}
        )


@pytest.mark.front_ends
def test_an_error_in_a_rank_reaches_the_driver(frame, tmp_path):
    with pytest.raises(RankError, match=r"(?s)rank 2 on .* in forward.*planted") as caught:
        regression(FaultyLoss("raise", tmp_path)).fit(frame)
    assert repr(caught.value.__cause__) == "KeyError('planted')"
    assert not (tmp_path / "calls1").exists()


@pytest.mark.front_ends
def test_a_driver_that_rank_0_cannot_reach_is_named(frame, tmp_path, monkeypatch):
    real_next_ticket = DriversCopy.next_ticket
    with socket.socket() as closed:
        closed.bind(("", 0))  # Nothing listens on this port.
        port = closed.getsockname()[1]

        def misdirect(self, must_connect):
            return dataclasses.replace(real_next_ticket(self, must_connect), port=port)

        monkeypatch.setattr(DriversCopy, "next_ticket", misdirect)
        message = f"^rank 0 cannot fetch checkpoints from the driver at .*:{port}: .*refused.*$"
        with pytest.raises(ConnectionError, match=message):
            regression(nn.MSELoss(), store=tmp_path).fit(frame)
        with pytest.warns(RuntimeWarning, match="rank 0 cannot copy checkpoints to the driver"):
            regression(nn.MSELoss()).fit(frame)


@pytest.mark.front_ends
def test_functions_may_use_a_broadcast_and_share_a_name(spark, frame, tmp_path):
    two = spark.sparkContext.broadcast(2.0)
    metrics = [lambda output, label: label.mean(), lambda output, label: 7]
    estimator = regression(nn.MSELoss(), num_proc=1, metrics=metrics, store=tmp_path)
    estimator.setTransformationFn(lambda batch: batch.assign(number=two.value))
    fitted = estimator.fit(frame)
    assert fitted.getHistory()[0]["train"]["all_metrics"] == [{"<lambda>": 2, "<lambda>_1": 7}]
    assert (tmp_path / "runs" / fitted.getRunId() / "checkpoint.pickle").exists()
    with pytest.raises(ValueError, match="predictionCol needs an output with a value for each"):
        estimator.setPredictionCol("guess").fit(frame)


def test_images_arrive_cropped_upright_and_on_white(spark):
    images, files = pictures(3, side=12)[0], []
    images[2, :4] = 255
    wide, turned = np.pad(images[0], [(0, 0), (2, 2), (0, 0)]), np.rot90(images[1])
    transparent = np.dstack([images[2], np.full((12, 12), 255, np.uint8)])
    transparent[:4] = 0
    for image in (wide, turned, transparent):
        exif = Image.Exif()
        exif[0x0112] = 6 if image is turned else 1  # This is the orientation.
        Image.fromarray(image).save(file := io.BytesIO(), "PNG", exif=exif)
        files.append((file.getvalue(),))
    columns = {"feature_cols": ["file"], "label_cols": ["y"], "input_shapes": [[-1, 3, 12, 12]]}
    scored = TorchModel(model=nn.Flatten(), **columns).transform(
        spark.createDataFrame(files, "file binary")
    )
    expected = images.transpose(0, 3, 1, 2).reshape(3, -1) / 255
    assert column(scored, "y__output") == pytest.approx(expected, abs=1e-6)


@pytest.mark.front_ends
def test_a_fit_on_image_files_gives_the_one_process_answer(spark):
    images, labels = pictures(9, side=6)
    module = nn.Sequential(nn.Conv2d(3, 10, 6), nn.Flatten())
    fitted = TorchEstimator(
        model=module,
        optimizer=torch.optim.SGD(module.parameters(), 0.1),
        loss=nn.CrossEntropyLoss(),
        feature_cols=["file"],
        label_cols=["label"],
        input_shapes=[[-1, 3, 6, 6]],
        num_proc=3,
        batch_size=3,
        epochs=1,
    ).fit(png_files(spark, images, labels))

    outputs = module(torch.tensor(images).permute(0, 3, 1, 2) / 255)
    nn.functional.cross_entropy(outputs, torch.tensor(labels).long()).backward()
    torch.optim.SGD(module.parameters(), 0.1 * 3).step()
    assert flat(fitted.getModel()) == pytest.approx(flat(module), abs=1e-6)


def test_the_manuals_example(table):
    assert accuracy_of_example(manual.code("spark.md", "TorchEstimator"), table=table) > 0.9


@pytest.mark.parametrize(
    ("listed", "assigned", "shown"), [("", "1", ""), ("4,5", "0", "4"), ("4,5", "", "5")]
)
def test_a_rank_sees_only_its_own_gpu(listed, assigned, shown, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", listed)
    monkeypatch.setenv("HALAY_SPARK_GPUS", assigned)
    monkeypatch.setenv("OMPI_COMM_WORLD_LOCAL_RANK", "3")
    _show_only_own_gpu()
    assert os.environ["CUDA_VISIBLE_DEVICES"] == shown
