"""The report's plots, as SVG."""

import io
import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice, pairwise
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import (
    FuncFormatter,
    LogLocator,
    MaxNLocator,
    NullFormatter,
)

from edge_cl.simulate.metrics import StepRecord
from edge_cl.simulate.summary import Result

Groups = Mapping[str, Sequence[Result]]
MAX_CURVES = 24
_MAX_TASKS = 12
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555", "#8c510a")
_DASHES = ("-", "--", ":")
_MARKERS = ("o", "s", "^")
_BAND = "#eef0f3"
_STYLE: Any = {
    "font.size": 10,
    "font.family": "sans-serif",
    "svg.fonttype": "none",
    "svg.hashsalt": "edge-cl",
    "text.parse_math": False,  # a class may be called `$5 or $10`
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "axes.axisbelow": True,
}


def colour(position: int) -> str:
    return _COLOURS[position % len(_COLOURS)]


def _svg(figure: Figure) -> str:
    text = io.StringIO()
    figure.savefig(
        text, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
    )
    return text.getvalue()[text.getvalue().index("<svg") :]


def _shortened(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"


def _curve(axes: Axes, position: int, name: str, records: Iterable[Any], key: str) -> None:
    """At each step, the mean of the records' values. Several seeds give several records."""
    values: dict[int, list[float]] = {}
    for record in records:
        if (value := getattr(record, key)) is not None:
            values.setdefault(record.step, []).append(value)
    axes.plot(
        sorted(values),
        [sum(values[step]) / len(values[step]) for step in sorted(values)],
        _DASHES[position // len(_COLOURS)],
        marker="o" if len(values) < 5 else "",
        markersize=3,
        color=colour(position),
        label=f" {name}",  # the legend would skip a name that starts with an underscore
        linewidth=1.6,
    )


def _legend(figure: Figure, axes: Axes) -> None:
    """On top of the figure, which grows by its height."""
    handles, names = axes.get_legend_handles_labels()
    columns = max(1, min(6, 125 // (9 + max(map(len, names)))))
    figure.legend(handles, names, loc="outside upper center", ncols=columns, frameon=False)
    figure.set_figheight(figure.get_figheight() + 0.22 * math.ceil(len(names) / columns))


def _as_percent(axes: Axes) -> None:
    axes.yaxis.set_major_locator(MaxNLocator("auto", steps=(1, 2, 5, 10)))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share:.4g}%"))
    axes.set_ylim(max(axes.get_ylim()[0], -0.02), min(axes.get_ylim()[1], 1.02))


def _first_steps(groups: Groups) -> Sequence[StepRecord]:
    return next(iter(groups.values()))[0].steps


def _bands(steps: Sequence[StepRecord], panels: Sequence[Axes], numbered: bool = True) -> None:
    """Shade every other task or kind of light, and number them above the first panel."""
    changes = [b.step for a, b in pairwise(steps) if (a.task, a.light) != (b.task, b.light)]
    spans = list(pairwise([0, *changes, len(steps)]))
    for axes in panels:
        for start, end in spans[1::2] if len(spans) <= 200 else ():
            axes.axvspan(start - 0.5, end - 0.5, color=_BAND, linewidth=0, zorder=0)
        axes.xaxis.set_major_locator(MaxNLocator("auto", steps=(1, 2, 5, 10), integer=True))
    above = panels[0].get_xaxis_transform()
    for start, end in spans if numbered and len(spans) <= 30 else ():
        number = 1 + (
            steps[start].task if steps[-1].task or not steps[-1].light else steps[start].light
        )
        panels[0].text(
            (start + end - 1) / 2, 1.02, str(number), ha="center", color="#666", transform=above
        )


def _over_the_stream(groups: Groups) -> str:
    """Tasks and trainings are the first seed's."""
    heights = [2.8, 1.9, 0.3 + 0.2 * len(groups)]
    figure = Figure(figsize=(10, 0.5 + sum(heights)), layout="constrained")
    whole, current, strip = figure.subplots(3, sharex=True, height_ratios=heights)
    for position, (name, results) in enumerate(groups.items()):
        for axes, key in ((whole, "accuracy"), (current, "current_task_accuracy")):
            _curve(axes, position, name, (step for r in results for step in r.steps), key)
        trained = [record.step for record in results[0].steps if record.trained]
        pixel = max(1, len(results[0].steps) // 1000)
        ticks = sorted({step - step % pixel for step in trained})
        strip.plot(ticks, [position] * len(ticks), "|", markersize=10, color=colour(position))
    _bands(_first_steps(groups), (whole, current, strip))
    for axes, title in ((whole, "all classes met"), (current, "current task")):
        axes.set_ylabel(f"test accuracy,\n{title}")
        _as_percent(axes)
    longest = max(len(result.steps) for results in groups.values() for result in results)
    strip.set_yticks(range(len(groups)), [_shortened(name, 45) for name in groups])
    strip.set(xlabel="batch", xlim=(-0.5, longest - 0.5), ylim=(len(groups) - 0.4, -0.6))
    _legend(figure, whole)
    return _svg(figure)


def _against_cost(groups: Groups) -> str:
    figure = Figure(figsize=(10, 3.4), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    costs = (("cpu_seconds", "CPU seconds", 1e-3), ("sgd_steps", "SGD steps", 1))
    for axes, (key, title, least) in zip(panels, costs, strict=True):
        for position, (name, results) in enumerate(groups.items()):
            spent = [max(result.summary[key], least) for result in results]
            accuracies = [result.summary["average_accuracy"] or 0.0 for result in results]
            look: Any = {"color": colour(position), "marker": _MARKERS[position // len(_COLOURS)]}
            axes.scatter(spent, accuracies, s=14, alpha=0.4, **look)
            axes.scatter(np.mean(spent), np.mean(accuracies), s=70, label=f" {name}", **look)
        axes.set(xscale="log", xlabel=f"{title} (log scale)")
        axes.margins(0.12)
        low, high = axes.get_xlim()
        axes.set_xlim(min(low, high / 3), max(high, low * 3))
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.grid(color=_BAND)
    panels[0].set_ylabel("average accuracy")
    _as_percent(panels[0])
    _legend(figure, panels[0])
    return _svg(figure)


def _task_title(task: int, runs: Sequence[Result]) -> str:
    """With its classes, if they are the same in every run."""
    classes = {
        ", ".join(run.summary["tasks"][task]) for run in runs if task < len(run.summary["tasks"])
    }
    text = f"{task + 1}: {classes.pop()}" if len(classes) == 1 else f"task {task + 1}"
    return _shortened(text, 36)


def _by_task(groups: Groups) -> str | None:
    """Figure 4 of the TSR paper. Of many tasks, it shows an even selection."""
    runs = [result for results in groups.values() for result in results]
    tasks = sorted({record.task for run in runs for record in run.tasks})
    if len(tasks) < 2:
        return None
    tasks = tasks[:: math.ceil(len(tasks) / _MAX_TASKS)]
    rows = math.ceil(len(tasks) / 3)
    figure = Figure(figsize=(10, 0.5 + 1.9 * rows), layout="constrained")
    grid = figure.subplots(
        rows, math.ceil(len(tasks) / rows), sharex=True, sharey=True, squeeze=False
    )
    panels, steps = list(grid.flat), _first_steps(groups)
    for axes, task in zip(panels, tasks, strict=False):
        for position, (name, results) in enumerate(groups.items()):
            records = (record for r in results for record in r.tasks if record.task == task)
            _curve(axes, position, name, records, "accuracy")
        own = np.diff([0, *(record.task == task for record in steps), 0]).nonzero()[0]
        for start, end in own.reshape(-1, 2)[:100]:
            axes.axvspan(start - 0.5, end - 0.5, color=_BAND, linewidth=0, zorder=0)
        axes.set_title(_task_title(task, runs))
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=(1, 2, 5, 10), integer=True))
    for axes in panels[len(tasks) :]:
        axes.set_axis_off()
    _as_percent(panels[0])
    figure.supxlabel("batch", fontsize=10)
    _legend(figure, panels[0])
    return _svg(figure)


def _logit_and_confidence(groups: Groups) -> str:
    """Figure 6 of the TSR paper, for the first task of the first seed."""
    figure = Figure(figsize=(10, 3.2), layout="constrained")
    logit, confidence, both = figure.subplots(1, 3, width_ratios=(4, 4, 3))
    for position, (name, results) in enumerate(groups.items()):
        records = [
            r for r in results[0].tasks if r.task == 0 and None not in (r.logit, r.confidence)
        ]
        _curve(logit, position, name, records, "logit")
        _curve(confidence, position, name, records, "confidence")
        points = np.array([(r.logit, r.confidence) for r in records]).reshape(-1, 2)
        both.scatter(*points.T, s=10, alpha=0.7, color=colour(position), linewidth=0)
    for axes, title in ((logit, "logit"), (confidence, "confidence")):
        _bands(_first_steps(groups), [axes], numbered=False)
        axes.set(xlabel="batch", ylabel=title)
    both.set(xlabel="logit", ylabel="confidence")
    _as_percent(confidence)
    _as_percent(both)
    _legend(figure, logit)
    return _svg(figure)


def _queue(groups: Groups) -> str | None:
    if not any(r.queued_labels for runs in groups.values() for run in runs for r in run.steps):
        return None
    figure = Figure(figsize=(10, 2.6), layout="constrained")
    axes = figure.subplots()
    for position, (name, results) in enumerate(groups.items()):
        _curve(axes, position, name, (step for r in results for step in r.steps), "queued_labels")
    _bands(_first_steps(groups), [axes])
    axes.set(xlabel="batch", ylabel="labels in the queue")
    axes.margins(x=0)
    _legend(figure, axes)
    return _svg(figure)


def draw(groups: Groups) -> dict[str, str | None]:
    """Of the first `MAX_CURVES` groups. A plot that would show nothing is None."""
    groups = dict(islice(groups.items(), MAX_CURVES))
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser's fonts draw the text
        return {
            "stream": _over_the_stream(groups),
            "cost": _against_cost(groups),
            "tasks": _by_task(groups),
            "logits": _logit_and_confidence(groups),
            "queue": _queue(groups),
        }
