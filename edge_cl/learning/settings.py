"""Every setting of every strategy. docs/strategies.md explains them, and docs/auto.md `auto`'s."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, model_validator

from edge_cl.config import Count, Fraction, Momentum, Positive, Section, Share
from edge_cl.learning.auto_settings import AutoSettings


class MemorySettings(Section):
    """What is `None` here is the strategy's choice."""

    size: Count = 2000
    per_class: Count | None = None
    policy: Literal["exemplar", "static", "reservoir"] | None = None
    postponed: Count = 1024


class DetectorSettings(Section):
    smoothing: Fraction = 0.2
    arl0: Annotated[Literal["100", "400"], BeforeValidator(str)] = "100"
    max_error: Fraction = 0.2
    max_wait: Count = 20
    rehearsal_samples: Count = 10


class ConvergenceSettings(Section):
    short: Fraction = 0.5
    long: Fraction = 0.05
    epsilon: Positive = 0.005
    max_passes: Count = 100


class SgdSettings(Section):
    learning_rate: Positive = 0.01
    schedule: Literal["constant", "decaying", "dynamic"] | None = None
    decay: Share = 0.05
    momentum: Momentum = 0.0
    weight_decay: Share = 2e-5


class ReplaySettings(Section):
    """What is `None` here is the strategy's choice."""

    budget: Annotated[float, Field(ge=0, le=1000)] | None = None
    learning_rate: Positive | None = None


class OwmSettings(Section):
    """Each alpha is a pair: its value at a task's start, and at its end."""

    learning_rate: Positive | None = None
    momentum: Momentum = 0.9
    clip: Positive = 10.0
    first_alpha: tuple[Positive, Positive] = (0.9, 0.0009)
    hidden_alpha: tuple[Positive, Positive] = (1.0, 0.1)
    head_alpha: tuple[Positive, Positive] = (0.6, 0.6)
    horizon: Count = 150


class TsrSettings(Section):
    """What is `None` here is the strategy's choice."""

    detector: Literal["kswin", "ddm"] = "kswin"
    monitor: Literal["logit", "loss"] | None = None
    validation_batch: Count = 50
    max_replay: Count = 20
    polled_tasks: Count = 2
    smoothing: Count = 1
    significance: Fraction | None = None
    window: Count = 100
    sample: Annotated[int, Field(ge=1, le=1000)] = 30

    @model_validator(mode="after")
    def _holds_two_samples(self) -> "TsrSettings":
        if self.window < 2 * self.sample:
            raise ValueError(
                f"expected a `window` of at least twice `sample` ({self.sample}), found {self.window}."
            )
        return self


class TfTsrSettings(Section):
    buffer_size: Count = 50
    validation_size: Count = 50
    sensitivity: Fraction = 0.8


class CecSettings(Section):
    passes: Annotated[int, Field(ge=1, le=1000)] = 1


class DerSettings(Section):
    alpha: Annotated[float, Field(ge=0, le=1000)] = 1.0
    beta: Annotated[float, Field(ge=0, le=1000)] = 0.5


class GmedSettings(Section):
    stride: Positive = 0.1
    beta: Annotated[float, Field(ge=-1, le=1)] = 0.01
    decay: Fraction = 1.0


class PcrSettings(Section):
    temperature: Annotated[float, Field(ge=0.001, le=1000)] = 0.09
    augment: bool = True


class MocaSettings(Section):
    variation: Literal["gaussian", "wap"] = "gaussian"
    strength: Annotated[float, Field(ge=0, le=1000)] = 1.5


class OddlSettings(Section):
    threshold: Fraction = 0.2
    every: Count = 5
    passes: Annotated[int, Field(ge=1, le=1000)] = 1
    vae_rate: Positive = 0.001


class Settings(Section):
    memory: MemorySettings = MemorySettings()
    detector: DetectorSettings = DetectorSettings()
    convergence: ConvergenceSettings = ConvergenceSettings()
    sgd: SgdSettings = SgdSettings()
    auto: AutoSettings = AutoSettings()
    replay: ReplaySettings = ReplaySettings()
    owm: OwmSettings = OwmSettings()
    tsr: TsrSettings = TsrSettings()
    tf_tsr: TfTsrSettings = TfTsrSettings()
    cec: CecSettings = CecSettings()
    der: DerSettings = DerSettings()
    gmed: GmedSettings = GmedSettings()
    pcr: PcrSettings = PcrSettings()
    moca: MocaSettings = MocaSettings()
    oddl: OddlSettings = OddlSettings()
