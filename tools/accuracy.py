"""Measure `auto` on a frozen backbone: the figures of docs/accuracy.md and docs/auto.md.

    python tools/accuracy.py BUNDLE --cifar10 DATA --cifar100 DATA --coil FOLDER --cache DIR

Each data set goes through the backbone once, and its latents are kept in the cache folder.
COIL-100 must be class folders under train/ and test/, with the pose angle in each file's name.
"""

import argparse
import re
from collections import deque
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edge_cl.data.datasets import load_dataset
from edge_cl.learning.ecdd import Ecdd
from edge_cl.learning.familiarity import Familiarity
from edge_cl.learning.loop import Loop
from edge_cl.learning.settings import Settings
from edge_cl.learning.strategies import make_strategy
from edge_cl.model.backends import open_model
from edge_cl.model.bundle import Bundle
from edge_cl.records import Batch, Example

SEEDS = (0, 1, 2)
PAIRS = ((0, 1), (2, 3), (3, 5), (4, 7), (8, 9))


@dataclass
class Latents:
    x: np.ndarray
    y: np.ndarray
    xt: np.ndarray
    yt: np.ndarray
    paths: np.ndarray


def embedded(bundle: Bundle, source: str, file: Path) -> Latents:
    if not file.exists():
        data, model, shape = (
            load_dataset(source),
            open_model(bundle, threads=1),
            bundle.manifest.input_shape,
        )
        x, xt = (model.embed(part.pixels(shape)) for part in (data.train, data.test))
        paths = np.array([] if data.image_shape else [str(path) for path in data.train.images])
        np.savez(file, x=x, y=data.train.labels, xt=xt, yt=data.test.labels, paths=paths)
    return Latents(**np.load(file))


class Pupil:
    def __init__(self, bundle: Bundle, strategy: str, seed: int, **auto: bool) -> None:
        strategy_ = make_strategy(strategy, Settings(auto=auto), bundle.spec)
        self.loop = Loop(open_model(bundle, threads=1), strategy_, seed)

    def see(self, x: np.ndarray, y: np.ndarray, flush: bool = True) -> "Pupil":
        first = self.loop.context.state.seen + 1
        examples = [Example(first + i, int(y[i]), x[i]) for i in range(len(y))]
        for start in range(0, len(y), 32):
            deque(self.loop.observe(Batch(examples[start : start + 32])) or (), maxlen=0)
        deque((flush and self.loop.flush()) or (), maxlen=0)
        return self

    def accuracy(self, x: np.ndarray, y: np.ndarray) -> float:
        context = self.loop.context
        return 100 * np.mean((context.model.infer(x).logits + context.mask()).argmax(1) == y)


def class_incremental(bundle: Bundle, name: str, d: Latents) -> None:
    for strategy in ("auto", "offline"):
        found = []
        for seed in SEEDS:
            rows = np.random.default_rng(seed).permutation(len(d.y))
            rows = rows[np.argsort(d.y[rows] // 2, kind="stable")]
            found.append(
                Pupil(bundle, strategy, seed).see(d.x[rows], d.y[rows]).accuracy(d.xt, d.yt)
            )
        print(f"{name}, class-incremental, {strategy}: {np.mean(found):.1f} {np.round(found, 1)}")


def swap(bundle: Bundle, d: Latents, pair: tuple[int, int], seed: int, detect: bool) -> list[float]:
    """Accuracy before the swap, and after 100 and 200 more labels of each class. Nothing is flushed."""
    rows, meaning = np.random.default_rng(seed).permutation(len(d.y)), np.arange(10)
    pupil = Pupil(bundle, "auto", seed, detect_drift=detect).see(
        d.x[rows[:7000]], d.y[rows[:7000]], False
    )
    found, rows, start = [pupil.accuracy(d.xt, d.yt)], rows[7000:], 0
    meaning[list(pair)] = pair[::-1]
    for labels in (100, 200):
        end = min(np.flatnonzero(d.y[rows] == label)[labels - 1] for label in pair) + 1
        pupil.see(d.x[rows[start:end]], meaning[d.y[rows[start:end]]], False)
        found.append(pupil.accuracy(d.xt, meaning[d.yt]))
        start = end
    return found


def drift(bundle: Bundle, d: Latents) -> None:
    for detect in (True, False):
        for pair in PAIRS:
            found = np.mean([swap(bundle, d, pair, seed, detect) for seed in SEEDS], 0)
            print(f"swap {pair}, detector {detect}: before, after 100, after 200: {found.round(1)}")
        orders = (np.random.default_rng(seed).permutation(len(d.y)) for seed in SEEDS)
        pupils = [Pupil(bundle, "auto", 0, detect_drift=detect).see(d.x[r], d.y[r]) for r in orders]
        retired = sum(e.kind == "retired" for p in pupils for e in p.loop.context.events)
        mean = np.mean([pupil.accuracy(d.xt, d.yt) for pupil in pupils])
        print(f"no swap, detector {detect}: {mean:.1f}, {retired} classes retired")


def false_alarms(examples: int = 320_000) -> None:
    for p in (0.01, 0.05, 0.15, 0.3, 0.5):
        mistakes, gaps = (np.random.default_rng(0).random(examples) < p).tolist(), []
        for size in (1, 32):
            chart = Ecdd()
            gaps.append(
                examples
                // sum(chart.update(mistakes[i : i + size]) for i in range(0, examples, size))
            )
        print(f"error rate {p}: examples per false alarm, in batches of 1 and 32: {gaps}")


def coil(bundle: Bundle, d: Latents) -> None:
    angles = np.array([int(re.findall(r"\d+", Path(path).stem)[-1]) for path in d.paths])
    poses = np.unique(angles)

    def teach(objects: np.ndarray, chosen: np.ndarray, seed: int) -> Pupil:
        pupil = Pupil(bundle, "auto", seed)
        for label in objects:
            rows = (d.y == label) & np.isin(angles, chosen)
            pupil.see(d.x[rows], d.y[rows])
        return pupil

    def spaced(count: int, rng: np.random.Generator) -> np.ndarray:
        return np.roll(poses, rng.integers(len(poses)))[:: len(poses) // count]

    found = []
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        found.append(teach(rng.permutation(100), spaced(5, rng), seed).accuracy(d.xt, d.yt))
    print(f"COIL-100, five poses, one object at a time: {np.mean(found):.1f} {np.round(found, 1)}")
    ways = {
        "ten poses": lambda rng: spaced(10, rng),
        "five poses": lambda rng: spaced(5, rng),
        "ten poses within 110 degrees": lambda rng: np.roll(poses, rng.integers(len(poses)))[:20:2],
    }
    for way, choose in ways.items():
        rates = []
        for draw in range(10):
            rng = np.random.default_rng(draw)
            objects = rng.choice(100, 20, replace=False)
            familiarity = Familiarity.of(teach(objects, choose(rng), draw).loop.context)
            unknown, taught = np.array([familiarity(x) < 0.5 for x in d.xt]), np.isin(d.yt, objects)
            rates.append((unknown[~taught].mean(), unknown[taught].mean()))
        print(
            f"{way}: % unknown of other and of taught objects: {(100 * np.mean(rates, 0)).round(1)}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("bundle", type=Bundle.open)
    parser.add_argument("--cache", type=Path, required=True)
    for name in ("cifar10", "cifar100", "coil"):
        parser.add_argument(f"--{name}")
    options = parser.parse_args()
    options.cache.mkdir(parents=True, exist_ok=True)
    false_alarms()
    for name in ("cifar10", "cifar100", "coil"):
        if source := getattr(options, name):
            data = embedded(options.bundle, source, options.cache / f"{name}.npz")
            if name == "coil":
                coil(options.bundle, data)
            else:
                class_incremental(options.bundle, name, data)
            if name == "cifar10":
                drift(options.bundle, data)


if __name__ == "__main__":
    main()
