"""HalayEstimator and HalayModel. halay.train and PyTorch are the oracles."""

import shutil
import threading

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image
from pyspark.ml.linalg import Vectors, VectorUDT
from pyspark.sql import functions, types

import halay
import jobs
import manual
import rig
from frames import (
    accuracy_of_example,
    await_checkpoint,
    column,
    executors_log,
    losing,
    own_folders,
    own_ranks,
    uneven,
)
from halay.spark import HalayEstimator, HalayModel
from pictures import pictures

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(101, 5)) * (RANDOM.random((101, 5)) < 0.6)
# No row has the label 2, as may happen in a fold.
Y = np.array([0.0, 1.0, 3.0])[X[:, :3].argmax(1)]
SETTINGS = {"epochs": 2, "optimizer": "sgd", "lr": 0.1, "global_batch": 10}


def weights_of(model):
    model = model.getModel() if isinstance(model, HalayModel) else model
    return np.concatenate(
        [v.ravel() for _, v in sorted(safetensors.numpy.load(model._weights).items())]
    )


@pytest.fixture(scope="module")
def vectors(spark):
    def vector(place, row):
        sparse = Vectors.sparse(len(row), {at: value for at, value in enumerate(row) if value})
        return sparse if place % 3 else Vectors.dense(row)

    rows = [(vector(place, row), float(Y[place])) for place, row in enumerate(X)]
    schema = types.StructType().add("features", VectorUDT()).add("label", "double")
    return uneven(spark, rows, schema).cache()


@pytest.fixture(scope="module")
def fitted(vectors):
    return HalayEstimator(model="mlp", num_proc=3, no_shuffle=True, **SETTINGS).fit(vectors)


def test_uneven_and_empty_partitions_train_on_every_row_once(fitted):
    def error_without(rows):
        x, y = X[rows:], Y[rows:]
        oracle = halay.train("mlp", x, y, validation=0, no_shuffle=True, **SETTINGS)
        return np.abs(weights_of(fitted) - weights_of(oracle)).max()

    assert error_without(0) < 1e-5
    assert error_without(1) > 1e-2


def test_transform_adds_what_the_model_predicts(fitted, vectors):
    scored = fitted.transform(vectors).cache()
    assert scored.columns == ["features", "label", "prediction", "probability", "rawPrediction"]
    model = fitted.getModel()
    assert fitted.getLr() == SETTINGS["lr"]
    assert scored.schema["prediction"].dataType == types.DoubleType()
    assert np.array_equal(column(scored, "prediction"), model.predict(X))
    by_label = np.insert(model.probabilities(X), 2, 0, axis=1)
    assert column(scored, "probability") == pytest.approx(by_label, abs=1e-6)
    assert column(scored, "rawPrediction")[:, [0, 1, 3]] == pytest.approx(
        model.outputs(X), abs=1e-5
    )


def test_the_sql_function_takes_vectors_and_nulls(spark, fitted, vectors):
    fitted.register("guess")
    found = column(vectors.selectExpr("guess(IF(label = 1, NULL, features)) AS answer"), "answer")
    assert np.array_equal(found, np.where(Y == 1, None, fitted.getModel().predict(X)))


@pytest.mark.front_ends
def test_partitions_and_rank_counts_change_no_bit_and_a_run_resumes(vectors, tmp_path):
    estimator = HalayEstimator(model="mlp", slices=3, validation=0.2, lr_schedule="constant")
    whole = estimator.copy().setNumProc(3).setEpochs(4).fit(vectors)
    estimator.setParams(store=tmp_path, run_id="kept", num_proc=1, epochs=2)
    estimator.fit(vectors.orderBy("label"))
    resumed = estimator.setParams(num_proc=2, epochs=4).fit(vectors.repartition(5))
    assert np.array_equal(weights_of(resumed), weights_of(whole))
    assert resumed.getHistory() == whole.getHistory()
    run = tmp_path / "runs/kept"
    assert (run / "history.jsonl").read_text().count('"launch"') == 2
    assert np.array_equal(weights_of(halay.Model.load(run)), weights_of(whole))
    with pytest.raises(ValueError, match="but this run began on"):
        estimator.fit(vectors.where("label < 3"))


@pytest.mark.parametrize("victim", [pytest.param("rank", marks=pytest.mark.front_ends), "executor"])
def test_a_lost_task_resumes_from_the_last_checkpoint(victim, spark, vectors, unbroken):
    before = executors_log().count("resuming after step")
    with (
        pytest.warns(RuntimeWarning, match="restart 1 of 3"),
        losing(spark, victim),
    ):
        model = unbroken[0].fit(vectors)
    assert executors_log().count("resuming after step") == before + 1
    assert np.array_equal(weights_of(model), weights_of(unbroken[1]))
    assert model.getHistory() == unbroken[1].getHistory()


@pytest.fixture(scope="module")
def unbroken(vectors):
    # A restart may place the ranks on other hosts, and only slices keep the order of sums then.
    estimator = HalayEstimator(model="mlp", num_proc=3, epochs=30, global_batch=3, slices=3)
    return estimator, estimator.fit(vectors)


@pytest.mark.front_ends
def test_images_with_named_labels_a_model_file_and_a_validation_column(spark, tmp_path):
    images, labels = pictures(30, side=12)
    names = np.array(["7", "é", "b"])[labels % 3]
    files = []
    for number, image in enumerate(images):
        Image.fromarray(image).save(tmp_path / f"{number:02}.png")
        files.append((tmp_path / f"{number:02}.png").read_bytes())
    number = functions.regexp_extract("image.origin", r"(\d+)\.png", 1).cast("int")
    frame = spark.read.format("image").load(str(tmp_path)).withColumn("number", number)
    frame = frame.withColumn("name", functions.lit(names.tolist())[frame.number])
    frame = frame.withColumn("held", frame.number >= 24).orderBy("number").cache()
    model = shutil.copy(rig.EXAMPLES / "branches.toml", tmp_path / "own.toml")
    settings = SETTINGS | {"no_shuffle": True, "no_augment": True, "no_dropout": True, "lr": 0.01}
    estimator = HalayEstimator(model=model, num_proc=3, validation="held", **settings)
    fitted = estimator.setFeaturesCol("image").setLabelCol("name").fit(frame)
    held = files[24:], names[24:]
    oracle = halay.train(model, files[:24], names[:24], validation=held, **settings)
    assert weights_of(fitted) == pytest.approx(weights_of(oracle), abs=1e-4)
    assert fitted.getHistory()[-1]["validation"]["samples"] == 6
    assert np.array_equal(column(fitted.transform(frame), "prediction"), oracle.predict(files))


@pytest.mark.front_ends
def test_several_numbers_are_predicted_in_their_own_units(spark):
    targets = X[:, :2] * [1000, 1] + [5000, 0.5]
    model = halay.train("mlp", X, targets, epochs=1)
    frame = spark.createDataFrame([(row,) for row in X.tolist()], "`a.b` array<double>")
    scored = HalayModel(model, featuresCol="a.b").transform(frame)
    assert scored.columns == ["a.b", "prediction"]
    assert column(scored, "prediction") == pytest.approx(model.predict(X), rel=1e-5)


@pytest.mark.parametrize(
    ("last", "cause"),
    [
        (([1.0, 2.0], None), "column 'label' holds a null"),
        pytest.param(
            ([1.0, None], 1), "column 'features' holds a null", marks=pytest.mark.front_ends
        ),
        pytest.param(
            ([1.0, 2.0, 3.0], 1), "column 'features' has rows of", marks=pytest.mark.front_ends
        ),
    ],
)
def test_bad_rows_are_refused_by_column(last, cause, spark):
    rows = [([float(at), 1.0], at % 2) for at in range(9)] + [last]
    frame = uneven(spark, rows, "features array<double>, label int")
    with pytest.raises(ValueError, match=f"^{cause}[^\n]*$"):
        HalayEstimator(model="mlp", num_proc=2).fit(frame)


@pytest.mark.front_ends
def test_other_mistakes_are_named(spark, fitted, vectors):
    estimator = HalayEstimator(model="mlp", num_proc=2)
    with pytest.raises(ValueError, match="no rows to train on"):
        estimator.fit(vectors.limit(0))
    with pytest.raises(ValueError, match="column 'y' is not in the DataFrame"):
        estimator.fit(vectors, {estimator.labelCol: "y"})
    with pytest.raises(ValueError, match="column 'features' holds string"):
        estimator.fit(vectors.withColumn("features", functions.lit("a")))
    with pytest.raises(ValueError, match=r"^lr .*'fast'"):
        estimator.fit(vectors, {estimator.lr: "fast"})
    with pytest.raises(ValueError, match=r"^early_stop needs .* give validation$"):
        estimator.fit(vectors, {estimator.early_stop: 2})
    with pytest.raises(ValueError, match="column 'label' holds binary"):
        estimator.fit(vectors.withColumn("label", functions.lit(b"a")))
    with pytest.raises(TypeError, match="no parameter epoch; did you mean epochs"):
        HalayEstimator(epoch=3)
    with pytest.raises(ValueError, match="'label' exists already"):
        fitted.transform(vectors, {fitted.predictionCol: "label"})
    nan = spark.createDataFrame([([float("nan")] * 5,)], "features array<double>")
    with pytest.raises(Exception, match="column 'features' holds a NaN"):
        fitted.transform(nan).collect()


@pytest.mark.front_ends
def test_a_cancelled_fit_leaves_no_files(spark, vectors):
    def cancel():
        await_checkpoint(spark)
        spark.sparkContext.cancelAllJobs()

    threading.Thread(target=cancel).start()
    with pytest.raises(Exception, match="cancel"):
        HalayEstimator(model="mlp", num_proc=3, epochs=10**6).fit(vectors)
    # A rank saves when it is told to stop, which may be after its folder has first been removed.
    jobs.eventually(lambda: not own_ranks())
    jobs.eventually(lambda: not own_folders(), seconds=30)


@pytest.mark.front_ends
def test_stages_are_saved_and_loaded(fitted, vectors, tmp_path):
    estimator = HalayEstimator(model="mlp", betas=(0.8, 0.9), values={"width": 3}, labelCol="y")
    estimator.save(str(tmp_path / "estimator"))
    loaded = HalayEstimator.load(str(tmp_path / "estimator"))
    assert loaded.extractParamMap() == estimator.extractParamMap()
    fitted.save(str(tmp_path / "model"))
    model = HalayModel.load(str(tmp_path / "model"))
    assert np.array_equal(weights_of(model), weights_of(fitted))
    assert model.getHistory() == fitted.getHistory()
    with pytest.raises(ValueError, match=r"holds a halay.spark.HalayModel, not a HalayEstimator"):
        HalayEstimator.load(str(tmp_path / "model"))


def test_the_manuals_cross_validation(table, tmp_path):
    text = manual.code("spark.md", "CrossValidator").replace('"best"', repr(str(tmp_path / "best")))
    assert accuracy_of_example(text, table=table) > 0.9


def test_the_manuals_sql_function(spark, table):
    names = {"spark": spark, "table": table, "HalayEstimator": HalayEstimator}
    assert accuracy_of_example(manual.code("spark.md", "classify"), **names) > 0.9
