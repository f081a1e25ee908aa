"""One offline HTML page: the table, accuracy over the stream, and accuracy against cost."""

import io
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, PercentFormatter

from edge_cl.simulate import comparison
from edge_cl.simulate.experiment import Experiment
from edge_cl.simulate.metrics import mean_of
from edge_cl.simulate.run import Result

Groups = Mapping[str, Sequence[Result]]
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555", "#8c510a")
_DASHES = ("-", "--", ":", "-.")
_STYLE: Any = {
    "font.size": 10,
    "svg.fonttype": "none",
    "svg.hashsalt": "edge-cl",
    "font.family": "sans-serif",
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def _colour(position: int) -> str:
    return _COLOURS[position % len(_COLOURS)]


def _svg(figure: Figure) -> str:
    text = io.StringIO()
    figure.savefig(
        text, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
    )
    return text.getvalue()[text.getvalue().index("<svg") :]


def _over_the_stream(groups: Groups) -> str:
    """Curves are means over the seeds. Tasks and trainings are the first seed's."""
    strip_height = 0.3 + 0.2 * len(groups)
    figure = Figure(figsize=(10, 5.4 + strip_height), layout="constrained")
    whole, current, strip = figure.subplots(3, sharex=True, height_ratios=(2.8, 1.9, strip_height))
    for position, (name, results) in enumerate(groups.items()):
        dashes = _DASHES[position // len(_COLOURS) % len(_DASHES)]
        for axes, key in ((whole, "accuracy"), (current, "current_task_accuracy")):
            columns = zip(*(result.steps for result in results), strict=False)
            means = {rows[0].step: mean_of([getattr(row, key) for row in rows]) for rows in columns}
            points = np.array([pair for pair in means.items() if pair[1] is not None]).reshape(
                -1, 2
            )
            marker = "o" if len(points) < 5 else ""
            axes.plot(
                *points.T,
                dashes,
                marker=marker,
                color=_colour(position),
                label=f" {name}",
                linewidth=1.6,
            )
        trained = [record.step for record in results[0].steps if record.trained]
        strip.vlines(
            trained, position - 0.35, position + 0.35, color=_colour(position), linewidth=1
        )
    steps = next(iter(groups.values()))[0].steps
    changes = [b.step for a, b in pairwise(steps) if (a.task, a.light) != (b.task, b.light)]
    edges = [0, *changes, len(steps)]
    for axes in (whole, current, strip):
        for start, end in list(pairwise(edges))[1::2]:
            axes.axvspan(start - 0.5, end - 0.5, color="#eef0f3", linewidth=0, zorder=0)
    for start, end in pairwise(edges) if len(edges) <= 31 else ():
        text = steps[start].task + steps[start].light + 1
        whole.text(
            (start + end - 1) / 2,
            1.02,
            text,
            ha="center",
            color="#666",
            transform=whole.get_xaxis_transform(),
        )
    for axes, title in ((whole, "all classes met"), (current, "current task")):
        axes.set_ylabel(f"test accuracy,\n{title}")
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.set_ylim(top=min(axes.get_ylim()[1], 1.01))
    strip.set_yticks(range(len(groups)), list(groups))
    strip.set(xlabel="batch", xlim=(-0.5, len(steps) - 0.5), ylim=(len(groups) - 0.4, -0.6))
    figure.legend(
        *whole.get_legend_handles_labels(), loc="outside upper center", ncols=5, frameon=False
    )
    return _svg(figure)


def _against_cost(groups: Groups) -> str:
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for axes, key, title in zip(
        panels, ("cpu_seconds", "sgd_steps"), ("CPU seconds", "SGD steps"), strict=True
    ):
        least = 1 if key == "sgd_steps" else 1e-3
        for position, (name, results) in enumerate(groups.items()):
            costs = [max(result.summary[key], least) for result in results]
            accuracies = [result.summary["average_accuracy"] or 0.0 for result in results]
            centre = np.mean(costs), np.mean(accuracies)
            axes.scatter(costs, accuracies, s=14, alpha=0.4, color=_colour(position))
            axes.scatter(*centre, s=60, color=_colour(position))
            axes.annotate(name, centre, (0, 8), textcoords="offset points", ha="center")
        axes.set(xscale="log", xlabel=f"{title} (log scale)")
        axes.margins(0.15)
        low, high = axes.get_xlim()
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.grid(color="#eef0f3")
        axes.set_axisbelow(True)
    panels[0].set_ylabel("average accuracy")
    panels[0].yaxis.set_major_formatter(PercentFormatter(1))
    return _svg(figure)


def render(experiment: Experiment, results: Sequence[Result]) -> str:
    groups = comparison.by_strategy(results)
    with matplotlib.rc_context(_STYLE):
        plots = {"stream": _over_the_stream(groups), "cost": _against_cost(groups)}
    template = Path(__file__).with_name("report.html").read_text(encoding="utf-8")
    return (
        jinja2.Environment(autoescape=True)
        .from_string(template)
        .render(
            experiment=experiment,
            data=Path(experiment.data).name,
            model=Path(experiment.model).name if experiment.model else "the starter bundle",
            batches=len(results[0].steps),
            columns=comparison.tables(results)[0].columns,
            rows=comparison.tables(results)[0].rows,
            plots=plots,
        )
    )
