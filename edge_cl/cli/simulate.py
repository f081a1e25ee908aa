"""The `simulate` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from edge_cl.cli.options import DATA_HELP, BackendName, Threads
from edge_cl.cli.output import print_table, progress_bars


def simulate(
    experiment: Annotated[
        Path | None, Argument(metavar="[EXPERIMENT.yaml]", help="Options win over this file.")
    ] = None,
    model: Annotated[
        str | None, Option(metavar="BUNDLE", help="By default the starter bundle.")
    ] = None,
    data: Annotated[str | None, Option("--data", metavar="DATA", help=DATA_HELP)] = None,
    scenario: Annotated[
        str | None,
        Option(
            help="cyclic (the default), class-incremental, shuffled, changing-light, label-swap, "
            "late-labels, sparse-labels or wrong-labels."
        ),
    ] = None,
    strategy: Annotated[
        list[str] | None, Option(metavar="A,B", help="The strategies to compare.")
    ] = None,
    seeds: Annotated[int | None, Option(help="Runs per strategy.")] = None,
    max_batches: Annotated[int | None, Option(help="End the stream early.")] = None,
    evaluate_every: Annotated[
        int | None, Option(help="Batches between scorings of the test set.")
    ] = None,
    backend: Annotated[BackendName | None, Option(help="What runs the training.")] = None,
    threads: Threads = None,
    out: Annotated[
        str | None, Option(metavar="DIR", help="By default a new folder under runs/.")
    ] = None,
) -> None:
    """Play a data set as a stream, and compare strategies on it."""
    from edge_cl.simulate import comparison, simulation
    from edge_cl.simulate.experiment import load_experiment

    overrides = {
        "model": model,
        "data": data,
        "scenario": scenario,
        "strategy": ",".join(strategy) if strategy else None,
        "seeds": seeds,
        "max_batches": max_batches,
        "evaluate_every": evaluate_every,
        "backend": backend and backend.value,
        "threads": threads,
        "out": out,
    }
    with progress_bars() as update:
        outcome = simulation.simulate(load_experiment(experiment, overrides), update)
    titles = ["\n".join(column.title.split(" ", 1)) for column in comparison.COLUMNS]
    print_table(["strategy", *titles], comparison.rows(outcome.results))
    print(f"\nResults: {outcome.report or outcome.out / 'summary.json'}")
    print(f"Learners, to export or to teach further: {outcome.out / 'states'}")
