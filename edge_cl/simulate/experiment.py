"""An experiment, as its YAML file and the command line describe it."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from edge_cl.config import Count, Fraction, Section, Share, merged, read_yaml, validate
from edge_cl.data.datasets import SAMPLE
from edge_cl.errors import EdgeCLError, suggest
from edge_cl.learning import strategies
from edge_cl.learning.settings import Settings

SCENARIOS: dict[str, dict[str, Any]] = {
    "cyclic": {"cycles": 3, "batches_per_visit": 100},
    "class-incremental": {},
    "shuffled": {"classes_per_task": 1_000_000},
    "changing-light": {"classes_per_task": 1_000_000, "change": "light"},
    "label-swap": {"classes_per_task": 1_000_000, "change": "swap"},
    "late-labels": {"cycles": 3, "batches_per_visit": 100, "label_delay": 10},
    "sparse-labels": {"cycles": 3, "batches_per_visit": 100, "label_fraction": 0.1},
    "wrong-labels": {"cycles": 3, "batches_per_visit": 100, "label_noise": 0.1},
}
"""Each scenario is a set of defaults for `StreamSettings`."""
DEFAULT_STRATEGIES = ("no-rehearsal", "conr-1", "conr-10", strategies.DEFAULT)
_PATH_KEYS = ("model", "data", "out")


def _listed(value: Any) -> Any:
    """`a, b` is as good as `[a, b]`."""
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    return [value] if isinstance(value, Mapping) else value


def _scenario(name: str) -> str:
    if (spelt := name.strip().lower().replace("_", "-")) not in SCENARIOS:
        raise ValueError(f"there is no scenario '{name}'. {suggest(name, SCENARIOS)}")
    return spelt


def _strategy(name: str) -> str:
    try:
        return strategies.canonical(name)
    except EdgeCLError as error:
        raise ValueError(str(error)) from error


def _label(label: str) -> str:
    """It names a folder and fills a spreadsheet's cell, so it must be harmless in both."""
    if not re.fullmatch(r"\w[\w .+-]{0,59}", label):
        raise ValueError(
            f"expected up to 60 letters, digits, spaces and '._+-', found {label[:70]!r}."
        )
    return label


class StreamSettings(Section):
    batch_size: Annotated[int, Field(ge=1, le=4096)] = 32
    classes_per_task: Count = 2
    class_order: Literal["natural", "random"] = "natural"
    cycles: Annotated[int, Field(ge=1, le=1000)] = 1
    batches_per_visit: Count | None = None
    change: Literal["none", "light", "swap"] = "none"
    swap: (
        Annotated[list[str], BeforeValidator(_listed), Field(min_length=2, max_length=2)] | None
    ) = None
    swap_at: Fraction = 0.7
    label_delay: Annotated[int, Field(ge=0, le=1_000_000)] = 0
    label_fraction: Fraction = 1.0
    label_noise: Share = 0.0


class Contender(Section):
    """A strategy, with settings of its own under a `label` if it appears twice."""

    name: Annotated[str, AfterValidator(_strategy)]
    label: Annotated[str, AfterValidator(_label)] | None = None
    settings: Settings = Settings()

    @property
    def title(self) -> str:
        return self.label or self.name


def _contenders(value: Any) -> Any:
    items = _listed(value)
    return (
        [{"name": x} if isinstance(x, str) else x for x in items]
        if isinstance(items, list)
        else items
    )


def _distinct(contenders: list[Contender]) -> list[Contender]:
    titles = [contender.title.lower() for contender in contenders]
    if twice := [title for title in titles if titles.count(title) > 1]:
        raise ValueError(f"'{twice[0]}' appears twice. Give one of them another `label`.")
    return contenders


class Experiment(Section):
    model: str | None = None
    data: str = SAMPLE
    scenario: Annotated[str, AfterValidator(_scenario)] = "cyclic"
    strategy: Annotated[
        list[Contender],
        BeforeValidator(_contenders),
        Field(min_length=1, max_length=200),
        AfterValidator(_distinct),
    ] = Field(default_factory=lambda: [Contender(name=name) for name in DEFAULT_STRATEGIES])
    seeds: Annotated[int, Field(ge=1, le=1000)] = 1
    first_seed: Annotated[int, Field(ge=0, lt=1 << 32)] = 0
    max_batches: Count | None = None
    evaluate_every: Count | None = None
    backend: Literal["litert", "tensorflow"] = "litert"
    threads: Annotated[int, Field(ge=1, le=256)] | None = None
    out: str | None = None
    stream: StreamSettings = StreamSettings()
    settings: Settings = Settings()

    def stream_settings(self) -> StreamSettings:
        return StreamSettings(
            **SCENARIOS[self.scenario] | self.stream.model_dump(exclude_unset=True)
        )

    def settings_of(self, contender: Contender) -> dict[str, Any]:
        """Only what was set, so that a STATE follows later releases' defaults."""
        shared, own = (
            s.model_dump(exclude_unset=True) for s in (self.settings, contender.settings)
        )
        return merged(shared, own)


def load_experiment(path: Path | None, overrides: Mapping[str, Any]) -> Experiment:
    """Paths in the file are relative to it. `overrides` that are not None win over the file."""
    values = read_yaml(path) if path else {}
    if "strategies" in values and "strategy" not in values:
        values["strategy"] = values.pop("strategies")
    for key in _PATH_KEYS:
        if path and isinstance(text := values.get(key), str):
            beside = path.parent / Path(text).expanduser()
            values[key] = str(beside) if key == "out" or beside.exists() else text
    validate(Experiment, values, path)
    given = {key: value for key, value in overrides.items() if value is not None}
    return validate(Experiment, values | given, "The command line")
