"""What one check found."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    """A fault keeps edge-cl from working, and makes an installer go back. A warning does neither."""

    check: str
    status: Literal["ok", "warning", "fault"]
    found: str
    fix: str = ""
