"""KerasEstimator and KerasModel, against Keras's own `fit` in one process."""

import keras
import numpy as np
import pytest

import manual
from frames import accuracy_of_example, column, png_files, uneven
from halay.spark import KerasEstimator, KerasModel
from pictures import pictures

RANDOM = np.random.default_rng(0)
ROWS, HELD = 38, 2
PIXELS = RANDOM.normal(size=(ROWS + HELD, 9)).astype(np.float32)
CLASSES = RANDOM.integers(0, 3, len(PIXELS))
NUMBERS, WEIGHTS = RANDOM.random((2, len(PIXELS))).astype(np.float32)


@pytest.fixture(scope="module")
def frame(spark):
    columns = PIXELS, CLASSES.astype(float), NUMBERS, WEIGHTS, np.arange(len(PIXELS)) >= ROWS
    schema = "pixels array<float>, kind double, number float, weight float, held boolean"
    return uneven(spark, list(zip(*(each.tolist() for each in columns), strict=True)), schema)


def flat(model):
    return np.concatenate([each.ravel() for each in model.get_weights()])


# Shares of 4, 4, 4 end with 1, 1, 0 rows, and those of 5, 5, 5 with 3, 3, 2.
@pytest.mark.parametrize("batch_size", [4, 5])
def test_three_ranks_give_the_one_process_answer(batch_size, frame, tmp_path):
    class Halved(keras.Layer):
        def call(self, inputs):
            return inputs / 2

    keras.utils.set_random_seed(0)
    image = keras.Input((3, 3, 1))
    hidden = keras.layers.BatchNormalization()(keras.layers.Conv2D(3, 2, use_bias=False)(image))
    hidden = Halved()(keras.layers.Flatten()(hidden))
    heads = {"kind": keras.layers.Dense(3, "softmax"), "number": keras.layers.Dense(1)}
    model = keras.Model(image, {name: head(hidden) for name, head in heads.items()})
    objects = {"loss": {"kind": "sparse_categorical_crossentropy", "number": "mse"}}
    objects["metrics"] = {"kind": ["accuracy"]}
    estimator = KerasEstimator(
        model=model,
        custom_objects={"Halved": Halved},
        optimizer=keras.optimizers.SGD(0.02, momentum=0.9),
        loss_weights=[0.5, 1],
        feature_cols=["pixels"],
        label_cols=["number", "kind"],
        sample_weight_col="weight",
        validation="held",
        num_proc=3,
        batch_size=batch_size,
        epochs=2,
        shuffle=False,
        **objects,
    )
    estimator.save(str(tmp_path / "estimator"))
    fitted = KerasEstimator.load(str(tmp_path / "estimator")).fit(frame)

    def part(rows):
        targets = {"kind": CLASSES[rows], "number": NUMBERS[rows]}
        return PIXELS[rows].reshape(-1, 3, 3, 1), targets, dict.fromkeys(targets, WEIGHTS[rows])

    optimizer = keras.optimizers.SGD(0.02 * 3, momentum=0.9)
    model.compile(optimizer, loss_weights={"kind": 1, "number": 0.5}, **objects)
    x, y, weights = part(slice(ROWS))
    options = {"validation_data": part(slice(ROWS, None)), "shuffle": False, "verbose": 0}
    history = model.fit(x, y, 3 * batch_size, 2, sample_weight=weights, **options).history
    assert flat(fitted.getModel()) == pytest.approx(flat(model), abs=1e-5)
    assert fitted.getHistory().keys() == history.keys()
    for name in (name for name in history if name.startswith("val_")):
        assert fitted.getHistory()[name] == pytest.approx(history[name], rel=1e-4), name

    fitted.save(str(tmp_path / "model"))
    scored = KerasModel.load(str(tmp_path / "model")).transform(frame).cache()
    expected = model.predict(part(slice(None))[0], verbose=0)
    assert column(scored, "kind__output") == pytest.approx(expected["kind"], abs=1e-4)
    assert column(scored, "number__output") == pytest.approx(expected["number"][:, 0], abs=1e-4)


@pytest.mark.parametrize("loss", [keras.losses.Dice(axis=(1, 2, 3)), "mse"])
def test_sample_weights_fit_a_loss_of_any_rank(loss, frame):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((3, 3, 1)), keras.layers.Dense(1, "sigmoid")])
    columns = {"feature_cols": ["pixels"], "label_cols": ["mask"], "sample_weight_col": "weight"}
    masked = frame.selectExpr("*", "transform(pixels, value -> float(value > 0)) AS mask")
    settings = {"optimizer": keras.optimizers.SGD(1.0), "loss": loss}
    estimator = KerasEstimator(model=model, num_proc=1, shuffle=False, **settings | columns)
    fitted = estimator.fit(masked)
    model.compile(**settings)
    x = PIXELS.reshape(-1, 3, 3, 1)
    weights = WEIGHTS.reshape(-1, 1, 1) if loss == "mse" else WEIGHTS
    model.fit(x, np.float32(x > 0), sample_weight=weights, shuffle=False, verbose=0)
    assert flat(fitted.getModel()) == pytest.approx(flat(model), abs=1e-5)


def test_a_lost_rank_resumes_with_the_callbacks_counts(frame, tmp_path):
    class Faulty(keras.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            import os

            launch, rank = os.environ["HALAY_RESTART_COUNT"], os.environ["OMPI_COMM_WORLD_RANK"]
            (tmp_path / f"launch{launch}-epoch{epoch}").touch()
            if (launch, rank, epoch) == ("0", "2", 2):
                self.is_doomed = True

        def on_train_batch_end(self, batch, logs=None):
            import os

            if getattr(self, "is_doomed", False):
                os.kill(os.getpid(), 9)

    def double(batch):
        return batch.assign(number=batch["number"] * 2)

    def fit(data, *callbacks, **params):
        keras.utils.set_random_seed(0)
        layers = [keras.layers.Dense(8), keras.layers.Dropout(0.3, seed=1), keras.layers.Dense(1)]
        # No epoch counts as better than the first, so the fourth is the last.
        stop = keras.callbacks.EarlyStopping("loss", min_delta=100, patience=3)
        return KerasEstimator(
            model=keras.Sequential([keras.Input((9,)), *layers]),
            optimizer=keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(0.01, 20)),
            loss="mse",
            callbacks=[stop, *callbacks],
            feature_cols=["pixels"],
            label_cols=["number"],
            batch_size=5,
            num_proc=3,
            epochs=9,
            **params,
        ).fit(data)

    frame = frame.select("pixels", "number")
    unbroken = fit(frame.withColumn("number", (frame.number * 2).cast("float")), shuffle=False)
    with pytest.warns(RuntimeWarning, match="restart 1 of 3"):
        restarted = fit(frame, Faulty(), shuffle=False, transformation_fn=double)
    assert sorted(path.name[-1] for path in tmp_path.glob("launch1-*")) == ["2", "3"]
    assert np.array_equal(flat(restarted.getModel()), flat(unbroken.getModel()))
    assert restarted.getHistory() == unbroken.getHistory()


def test_a_fit_on_image_files_gives_the_one_process_answer(spark):
    images, labels = pictures(9, side=6)
    model = keras.Sequential(
        [keras.Input((6, 6, 3)), keras.layers.Flatten(), keras.layers.Dense(10, "softmax")]
    )
    loss = "sparse_categorical_crossentropy"
    fitted = KerasEstimator(
        model=model,
        optimizer=keras.optimizers.SGD(0.1),
        loss=loss,
        feature_cols=["file"],
        label_cols=["label"],
        num_proc=3,
        batch_size=3,
        epochs=1,
    ).fit(png_files(spark, images, labels))

    model.compile(keras.optimizers.SGD(0.1 * 3), loss)
    model.train_on_batch(images / 255, labels.astype(int))
    assert flat(fitted.getModel()) == pytest.approx(flat(model), abs=1e-6)


def test_the_manuals_example(table):
    assert accuracy_of_example(manual.code("spark.md", "KerasEstimator"), table=table) > 0.9
