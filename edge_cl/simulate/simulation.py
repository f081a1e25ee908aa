"""`edge-cl simulate`: every run of an experiment, and the files that record them."""

import csv
import io
import itertools
import json
import logging
import shutil
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path

from edge_cl.data.datasets import load_dataset, report_skipped
from edge_cl.errors import EdgeCLError, require
from edge_cl.files import write_file
from edge_cl.learning.settings import Settings
from edge_cl.learning.strategies import make_strategy
from edge_cl.model.backends import open_model
from edge_cl.model.bundle import STARTER, Bundle
from edge_cl.model.litert import runtime_name
from edge_cl.simulate.experiment import Experiment
from edge_cl.simulate.metrics import StepRecord
from edge_cl.simulate.run import SIMULATED, Result, Run
from edge_cl.simulate.streams import make_stream
from edge_cl.simulate.world import World
from edge_cl.state.store import Store

log = logging.getLogger(__name__)

SUMMARY_VERSION = 1
Progress = Callable[[str, int, int], None]
"""Told the name of a run, the batches done and their total."""


@dataclass(frozen=True)
class Outcome:
    results: list[Result]
    out: Path
    report: Path | None


def _default_out() -> Path:
    return next(path for n in itertools.count(1) if not (path := Path("runs", str(n))).exists())


def _check_replaceable(folder: Path) -> None:
    """An earlier simulation's STATE may go, but not once somebody has taught it more."""
    if not folder.exists():
        return
    store = Store(folder)
    try:
        store.database.claim()
        newest = store.snapshots.all()[:1]
        if (
            not newest
            or newest[0].reason != SIMULATED
            or store.examples.after(newest[0].last_example, 1)
        ):
            raise EdgeCLError(
                f"{folder} has learned more since it was simulated. Choose another --out."
            )
    finally:
        store.close()


def _write_tables(experiment: Experiment, results: Sequence[Result], out: Path) -> None:
    summary = {
        "format_version": SUMMARY_VERSION,
        "experiment": experiment.model_dump(exclude_unset=True),
        "runtime": runtime_name() if experiment.backend == "litert" else "tensorflow",
        "runs": [result.summary for result in results],
    }
    write_file(out / "summary.json", json.dumps(summary, indent=2).encode())
    text = io.StringIO()
    writer = csv.DictWriter(
        text, ["strategy", "seed", *(field.name for field in fields(StepRecord))]
    )
    writer.writeheader()
    for result in results:
        run = {key: result.summary[key] for key in ("strategy", "seed")}
        writer.writerows(run | asdict(record) for record in result.steps)
    write_file(out / "steps.csv", text.getvalue().encode())


def _write_report(experiment: Experiment, results: Sequence[Result], path: Path) -> Path | None:
    try:
        report = require("edge_cl.simulate.report", "report")
    except EdgeCLError as error:
        path.unlink(missing_ok=True)  # it would show an earlier experiment
        log.info("No report.html. %s", error)
        return None
    write_file(path, report.render(experiment, results).encode())
    return path


def simulate(
    experiment: Experiment, progress: Progress = lambda name, done, total: None
) -> Outcome:
    """The tables are rewritten after each run, so an interruption keeps the finished ones."""
    out = Path(experiment.out).expanduser() if experiment.out else _default_out()
    bundle = Bundle.open(Path(experiment.model).expanduser() if experiment.model else STARTER)
    seeds = range(experiment.first_seed, experiment.first_seed + experiment.seeds)
    folders = {
        (c.title, s): out / "states" / f"{c.title}-seed{s}"
        for c in experiment.strategy
        for s in seeds
    }
    for folder in folders.values():
        _check_replaceable(folder)
    for contender in experiment.strategy:
        make_strategy(contender.name, Settings(**experiment.settings_of(contender)), bundle.spec)
    world = World(
        open_model(bundle, experiment.backend, experiment.threads), load_dataset(experiment.data)
    )
    report_skipped(world.data.skipped)
    out.mkdir(parents=True, exist_ok=True)
    results = []
    for seed in seeds:
        data, settings = world.data, experiment.stream_settings()
        stream = make_stream(data.train.labels, data.names, settings, seed, experiment.max_batches)
        for contender in experiment.strategy:
            run = Run(experiment, contender, seed, world, stream)
            name = contender.title + (f", seed {seed}" if len(seeds) > 1 else "")
            for done, _ in enumerate(run.play(), 1):
                progress(name, done, len(stream.moments))
            results.append(run.result())
            folder = folders[contender.title, seed]
            shutil.rmtree(folder, ignore_errors=True)
            run.leave_state(folder)
            results[-1].summary["state"] = str(folder.resolve())
            _write_tables(experiment, results, out)
    return Outcome(results, out, _write_report(experiment, results, out / "report.html"))
