"""Arguments and options that several commands share."""

from enum import Enum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option


class BackendName(str, Enum):
    litert = "litert"
    tensorflow = "tensorflow"


DATA_HELP = "An .npz, a folder of class folders, or a public data set's name."
State = Annotated[Path, Argument(metavar="STATE", help="A learner's folder.", show_default=False)]
Data = Annotated[str, Argument(metavar="DATA", help=DATA_HELP, show_default=False)]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Backend = Annotated[BackendName, Option(help="What runs the training.")]
Threads = Annotated[
    int | None, Option(min=1, max=256, help="Threads of the runtime; by default up to 4.")
]
SettingsFile = Annotated[
    Path | None, Option("--settings", metavar="FILE.yaml", help="The strategy's settings.")
]
