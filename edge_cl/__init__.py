"""An image classifier that keeps learning on a Raspberry Pi or a Jetson, without TensorFlow."""

import importlib
from typing import TYPE_CHECKING, Any

from edge_cl.errors import EdgeCLError

if TYPE_CHECKING:
    from edge_cl.learner.learner import Learner
    from edge_cl.learner.prediction import Prediction

__all__ = ["EdgeCLError", "Learner", "Prediction"]


def __getattr__(name: str) -> Any:
    """Imported on first use, so that the command line can set up numpy's threads before it loads."""
    if name in __all__:
        return getattr(importlib.import_module("edge_cl.learner.learner"), name)
    raise AttributeError(f"module 'edge_cl' has no attribute '{name}'")
