"""Trains on a DataFrame of MNIST images with one rank in each Spark task, and predicts into one.

spark-submit spark_mnist.py DATA_FOLDER [SAMPLES]
"""

import gzip
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import torch
from pyspark.sql import DataFrame, Row, SparkSession

import halay.spark

Weights = dict[str, torch.Tensor]
RANKS, EPOCHS, BATCH = 2, 3, 50


def read(spark: SparkSession, folder: Path, split: str, samples: int) -> DataFrame:
    images = gzip.decompress((folder / f"{split}-images-idx3-ubyte.gz").read_bytes())[16:]
    labels = gzip.decompress((folder / f"{split}-labels-idx1-ubyte.gz").read_bytes())[8:]
    rows = [(images[784 * i : 784 * (i + 1)], label) for i, label in enumerate(labels[:samples])]
    return spark.createDataFrame(rows, "pixels binary, label int")


def network() -> torch.nn.Module:
    return torch.nn.Sequential(torch.nn.Linear(784, 128), torch.nn.ReLU(), torch.nn.Linear(128, 10))


def inputs_of(rows: list[Row]) -> torch.Tensor:
    pixels = np.frombuffer(b"".join(row.pixels for row in rows), np.uint8)
    return torch.tensor(pixels).view(-1, 784) / 255


def train(partition: halay.spark.Partition) -> Weights:
    import halay.torch as hvd

    hvd.init()
    rows = list(partition)
    inputs, labels = inputs_of(rows), torch.tensor([row.label for row in rows])
    model = network()
    local = torch.optim.SGD(model.parameters(), lr=0.2)
    optimizer = hvd.DistributedOptimizer(local, model.named_parameters())
    for _ in range(EPOCHS):
        order = torch.randperm(len(rows))
        for first in range(0, len(rows), BATCH):
            batch = order[first : first + BATCH]
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(inputs[batch]), labels[batch]).backward()
            optimizer.step()
        hvd.join()  # Partitions differ in size, so ranks with fewer batches catch up here.
    return dict(model.state_dict())


def predict(weights: Weights, partition: Iterable[Row]) -> Iterator[tuple[int, int]]:
    model = network()
    model.load_state_dict(weights)
    rows = list(partition)
    predictions = model(inputs_of(rows)).argmax(1).tolist()
    return zip((row.label for row in rows), predictions, strict=True)


def main() -> None:
    folder, samples = Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 60_000
    spark = SparkSession.builder.appName("halay-mnist").getOrCreate()
    weights = halay.spark.run(train, num_proc=RANKS, data=read(spark, folder, "train", samples))[0]
    scored = read(spark, folder, "t10k", samples).rdd.mapPartitions(
        lambda rows: predict(weights, rows)
    )
    predictions = spark.createDataFrame(scored, "label int, prediction int").cache()
    print("accuracy", predictions.where("label = prediction").count() / predictions.count())


if __name__ == "__main__":
    main()
