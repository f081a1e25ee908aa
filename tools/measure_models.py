"""The table of docs/models.md: each model's accuracy, time per prediction and peak memory.

    python tools/measure_models.py DATA [DATA ...] [--model NAME|BUNDLE ...]

Each DATA holds class folders under `train` and `test`. A new STATE learns the training photos, and
another process then opens it and predicts the test photos. Both run on one thread, and are timed
in CPU time, which other work on the machine disturbs least. Memory is read from Linux's /proc.
"""

import argparse
import multiprocessing
import os
import re
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from statistics import mean, median
from typing import Any

from edge_cl import Learner
from edge_cl.model.ready import READY_MODELS, open_bundle


def photos(folder: Path) -> list[Path]:
    return sorted(folder.glob("*/*"))


def peak_mb() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1000


def learn(state: Path, bundle: Path, folder: Path) -> float:
    """Returns the peak memory."""
    paths = photos(folder)
    with Learner.open(state, bundle, threads=1) as learner:
        learner.learn(paths, [path.parent.name for path in paths])
    return peak_mb()


def evaluate(state: Path, folder: Path) -> tuple[float, list[float], float]:
    """The mean accuracy over the classes, each prediction's seconds, and the peak memory."""
    right, seconds = defaultdict(list), []
    with Learner.open(state, threads=1) as learner:
        for path in photos(folder):
            start = time.process_time()
            scores = learner.predict(path).scores
            seconds.append(time.process_time() - start)
            right[path.parent.name].append(max(scores, key=scores.get) == path.parent.name)
    return mean(map(mean, right.values())), seconds, peak_mb()


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def row(model: str, data_sets: list[Path]) -> list[str]:
    bundle = open_bundle(model).folder
    accuracies, seconds, learning_mb, predicting_mb = [], [], [], []
    for data in data_sets:
        with tempfile.TemporaryDirectory() as scratch:
            state = Path(scratch, "state")
            learning_mb.append(in_new_process(learn, state, bundle, data / "train"))
            accuracy, times, peak = in_new_process(evaluate, state, data / "test")
        accuracies.append(f"{100 * accuracy:.1f}")
        seconds += times
        predicting_mb.append(peak)
    costs = (1000 * median(seconds), max(predicting_mb), max(learning_mb))
    return [f"`{model}`", *accuracies, *(f"{cost:.0f}" for cost in costs)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", nargs="+", type=Path)
    parser.add_argument("--model", action="append", help="the default is every ready model")
    options = parser.parse_args()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # for the new processes
    names = [data.name for data in options.data]
    titles = ["model", *names, "ms per prediction", "MB predicting", "MB learning"]
    print(f"| {' | '.join(titles)} |\n|{' --- |' * len(titles)}")
    for model in options.model or READY_MODELS:
        print(f"| {' | '.join(row(model, options.data))} |", flush=True)


if __name__ == "__main__":
    main()
