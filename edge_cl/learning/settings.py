"""Every setting of every strategy. docs/settings.md explains them."""

from typing import Annotated, Literal

from pydantic import BeforeValidator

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


class Settings(Section):
    memory: MemorySettings = MemorySettings()
    detector: DetectorSettings = DetectorSettings()
    convergence: ConvergenceSettings = ConvergenceSettings()
    sgd: SgdSettings = SgdSettings()
    auto: AutoSettings = AutoSettings()
