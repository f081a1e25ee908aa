"""Whole streams: what `auto` costs beside other strategies, what is spent outside the model, and growth."""

import json
import subprocess
import time
from pathlib import Path

import numpy as np

from edge_cl import Learner
from edge_cl.data.datasets import load_dataset
from edge_cl.model.backends import open_model
from edge_cl.model.bundle import Bundle
from edge_cl.records import without_velocities
from edge_cl.simulate.experiment import load_experiment
from edge_cl.simulate.meter import peak_memory_mb, reset_peak_memory
from edge_cl.simulate.simulation import simulate
from edge_cl.simulate.streams import make_stream

PAPER = "frozen,no-rehearsal,conr-1,conr-conv,drifta-1,2drifta-1,2drifta-dyn-50,drifta-conv,2drifta-conv"


def summaries(folder, data, threads, **options):
    given = {
        "model": str(folder / "warmed-up"),
        "data": data,
        "threads": threads,
        "out": str(folder / "runs"),
    }
    return [result.summary for result in simulate(load_experiment(None, given | options)).results]


def overhead(folder, data, threads):
    for run in summaries(
        folder, data, threads, strategy=PAPER, max_batches=200, evaluate_every=200
    ):
        outside = 1 - run["model_seconds"] / run["learner_seconds"]
        print(f"{run['strategy']:16} {outside:.1%} of the learner's time is outside model calls")


def whole_stream(folder, data, threads, torch_python, settings):
    for run in summaries(folder, data, threads, strategy="auto,conr-10"):
        print(
            f"{run['strategy']:16} accuracy {run['average_accuracy']:.4f}, {run['cpu_seconds']:.1f} CPU s"
        )
    if torch_python:
        avalanche(folder, data, threads, torch_python, settings)


def avalanche(folder, data, threads, torch_python, settings):
    dataset, bundle = load_dataset(data), Bundle.open(folder / "warmed-up")
    stream = make_stream(
        dataset.train.labels, dataset.names, load_experiment(None, {}).stream_settings(), 0
    )
    train = dataset.train.take(np.concatenate([batch.rows for batch in stream.batches]))
    parts = {
        "": (train.images, train.labels),
        "test_": (dataset.test.images, dataset.test.labels),
        "exemplar_": bundle.exemplars(),
    }
    arrays = {
        f"{part}{key}": value
        for part, pair in parts.items()
        for key, value in zip("xy", pair, strict=True)
    }
    weights = without_velocities(open_model(bundle).get_state()).values()
    np.savez(
        folder / "stream.npz", **arrays, **{f"weight{i}": value for i, value in enumerate(weights)}
    )
    for passes, rate in (setting.split(":") for setting in settings):
        script = Path(__file__).with_name("avalanche_stream.py")
        command = [torch_python, script, folder / "stream.npz", str(threads), passes, rate]
        found = json.loads(
            subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines()[-1]
        )
        print(
            f"Avalanche, {passes} passes at {rate}: "
            f"accuracy {found['average_accuracy']:.4f}, {found['cpu_seconds']:.1f} CPU s"
        )


def growth(folder, threads):
    """A `Learner` with a small frozen backbone, so that all that is measured is ours."""
    rng = np.random.default_rng(0)
    for examples, classes in ((2000, 10), (20_000, 10), (2000, 100)):
        looks = rng.integers(0, 200, (classes, 28, 28, 1), np.uint8)

        def lesson(count, looks=looks):
            labels = rng.integers(len(looks), size=count)
            return looks[labels] + rng.integers(0, 56, (count, 28, 28, 1), np.uint8), labels

        def milliseconds(function, *arguments):
            start = time.process_time()
            function(*arguments)
            return 1000 * (time.process_time() - start)

        reset_peak_memory()
        with Learner.open(
            folder / f"growth-{examples}-{classes}", folder / "frozen-cnn", threads=threads
        ) as learner:
            bulk = (
                sum(milliseconds(learner.learn, *lesson(1000)) for _ in range(examples // 1000))
                / examples
            )
            one = np.median([milliseconds(learner.learn, *lesson(1)) for _ in range(9)])
            predict = np.median([milliseconds(learner.predict, image) for image in lesson(99)[0]])
        print(
            f"{examples:6} examples, {classes:3} classes: CPU ms per example {bulk:.2f}, per saved single "
            f"label {one:.0f}, per prediction {predict:.2f}; peak {peak_memory_mb():.0f} MB"
        )
