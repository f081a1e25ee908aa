"""Board profiles, and whether a bundle fits in a board's memory. docs/boards.md explains the keys."""

import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Protocol

import yaml
from pydantic import Field, field_validator, model_validator

from edge_cl.config import Positive, Section, merged, read_yaml, validate
from edge_cl.errors import EdgeCLError, suggest

FORMAT_VERSION = 1
_PACKAGE = Path(__file__).parent
_IN_WHEEL = _PACKAGE / "firmware_configs"
PROFILES = _IN_WHEEL if _IN_WHEEL.is_dir() else _PACKAGE.parent / "firmware_configs"
"""The folder of the shipped profiles, in an installed package or in a clone."""

Runtime = Literal["ai-edge-litert", "tflite-runtime"]
Celsius = Annotated[float, Field(gt=0, le=125)]


class Thermal(Section):
    """Training pauses at `pause_c` until the hottest of `zone_types` has cooled to `resume_c`."""

    pause_c: Celsius
    resume_c: Celsius
    zone_types: Annotated[tuple[str, ...], Field(min_length=1)]

    @model_validator(mode="after")
    def _resumes_when_cooler(self) -> "Thermal":
        if self.resume_c >= self.pause_c:
            raise ValueError(
                f"expected resume_c below pause_c ({self.pause_c:g}), found {self.resume_c:g}."
            )
        return self


class Speed(Section):
    train_gflops: Positive
    infer_gflops: Positive
    estimated: bool = True
    basis: str = ""


class Power(Section):
    idle_w: Positive
    busy_w: Positive

    @model_validator(mode="after")
    def _busy_draws_more(self) -> "Power":
        if self.busy_w < self.idle_w:
            raise ValueError(
                f"expected busy_w of at least idle_w ({self.idle_w:g}), found {self.busy_w:g}."
            )
        return self


class Board(Section):
    """`systems` maps each operating system to its runtime. The first is the default."""

    format_version: Annotated[int, Field(ge=1)] = FORMAT_VERSION
    name: str
    systems: dict[str, Runtime] = Field(default_factory=dict)
    backend: Literal["litert", "tensorflow"] = "litert"
    threads: Annotated[int, Field(ge=1, le=256)]
    memory_budget_mb: Positive
    camera: str | None = None
    thermal: Thermal
    speed: Speed
    power: Power

    @field_validator("camera")
    @classmethod
    def _none_is_no_camera(cls, camera: str | None) -> str | None:
        return None if camera is None or camera.lower() == "none" else camera

    def as_yaml(self) -> str:
        """A profile that needs no other."""
        return yaml.safe_dump(self.model_dump(mode="json"), sort_keys=False, allow_unicode=True)


def board_names() -> list[str]:
    return sorted(path.stem for path in PROFILES.glob("*.yaml"))


def _locate(name: str, folder: Path, prefix: str = "") -> Path:
    if name.lower() in board_names():
        return PROFILES / f"{name.lower()}.yaml"
    path = folder / Path(name).expanduser()
    if path.is_file() or path.suffix.lower() in (".yaml", ".yml"):
        return path
    raise EdgeCLError(
        f"{prefix}There is no board or profile file '{name}'. {suggest(name, board_names())}"
    )


def _read(path: Path, children: tuple[Path, ...] = ()) -> dict[str, Any]:
    """The file's values, laid over those of the profile that it extends."""
    if path.resolve() in children:
        raise EdgeCLError(f"{path} extends itself. Extend one of: {', '.join(board_names())}.")
    values: dict[str, Any] = {"name": path.stem} | read_yaml(path)
    version = str(values.get("format_version", FORMAT_VERSION))
    if version.isdecimal() and int(version[:9]) > FORMAT_VERSION:
        raise EdgeCLError(
            f"{path}: this profile has format {version}, and this edge-cl reads up to "
            f"{FORMAT_VERSION}. Upgrade edge-cl."
        )
    if "extends" not in values:
        if not children and (missing := _REQUIRED - values.keys()):
            raise EdgeCLError(
                f"{path}: expected a line such as `extends: pi-4`, or else the keys "
                f"{', '.join(sorted(missing))}. Found: {', '.join(list(values)[1:20]) or 'no key'}."
            )
        return values
    parent = _locate(str(values.pop("extends")), path.parent, f"{path}: 'extends': ")
    base = _read(parent, (*children, path.resolve()))
    if isinstance(values.get("speed"), dict):  # the parent's basis is not that of new figures
        values["speed"] = {"estimated": True, "basis": f"given in {path.name}"} | values["speed"]
    return merged(base, values)


_REQUIRED = {name for name, field in Board.model_fields.items() if field.is_required()}


def load_board(name_or_path: str | os.PathLike[str]) -> Board:
    """A shipped profile by its name, or a user's file."""
    path = _locate(os.fspath(name_or_path), Path())
    return validate(Board, _read(path), path)


class _Cost(Protocol):
    @property
    def frozen_bytes(self) -> int: ...
    @property
    def state_bytes(self) -> int: ...
    @property
    def activation_bytes(self) -> int: ...


class Sizes(Protocol):
    """What the memory estimate reads in a bundle's manifest."""

    @property
    def network(self) -> str: ...
    @property
    def latent_size(self) -> int: ...
    @property
    def roles(self) -> Mapping[str, object]: ...
    @property
    def cost(self) -> _Cost: ...


# Fitted to the peaks of the service on x86-64, which docs/boards.md lists.
_PROGRAM_MB = {"litert": 120, "tensorflow": 900}
_FROZEN_COPIES = 3
_STATE_COPIES = 10
_ACTIVATION_COPIES = 2.5
_LATENT_COPIES = 3
_DEFAULT_MEMORY = {"size": 2000, "postponed": 1024}


def _memory_parts(manifest: Sizes, settings: Mapping[str, Any], backend: str) -> dict[str, float]:
    cost, memory = manifest.cost, _DEFAULT_MEMORY | dict(settings.get("memory") or {})
    examples = int(memory["size"]) + int(memory["postponed"])
    latent_bytes = manifest.latent_size * (2 if "embed" in manifest.roles else 1)
    training_bytes = cost.state_bytes * _STATE_COPIES + cost.activation_bytes * _ACTIVATION_COPIES
    return {
        "the program": _PROGRAM_MB[backend],
        "frozen layers": cost.frozen_bytes * _FROZEN_COPIES / 1e6,
        "training": training_bytes / 1e6,
        "remembered examples": examples * latent_bytes * _LATENT_COPIES / 1e6,
    }


def estimate_memory_mb(
    manifest: Sizes, settings: Mapping[str, Any], backend: str = "litert"
) -> float:
    """The peak resident memory of a service that trains and predicts, with its memories full."""
    return sum(_memory_parts(manifest, settings, backend).values())


_ADVICE = {
    "training": "build with `--trainable head`, or a smaller `--batch-size` or `--input`",
    "frozen layers": "build a smaller network",
    "remembered examples": "lower `memory.size` and `memory.postponed` in the settings",
}


def check_fits(board: Board, manifest: Sizes, settings: Mapping[str, Any]) -> None:
    parts = _memory_parts(manifest, settings, board.backend)
    if (needed := sum(parts.values())) <= board.memory_budget_mb:
        return
    largest_first = sorted(_ADVICE, key=parts.__getitem__, reverse=True)
    advice = [_ADVICE[part] for part in largest_first if parts[part] > needed / 20]
    if board.backend == "tensorflow":
        advice.append("set `backend: litert` in the profile")
    raise EdgeCLError(
        f"{manifest.network} needs about {math.ceil(needed)} MB of memory "
        f"({', '.join(f'{part} {mb:.0f}' for part, mb in parts.items() if mb >= 1)}), and the "
        f"budget of {board.name} is {board.memory_budget_mb:g} MB. "
        f"{'To fit: ' + '; or '.join(advice) + '. ' if advice else ''}"
        "If your board has more memory, raise `memory_budget_mb` in a profile that extends its own."
    )
