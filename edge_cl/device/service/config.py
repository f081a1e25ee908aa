"""The service's settings. docs/serve.md explains them."""

import re
import socket
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, field_validator, model_validator

from edge_cl.config import Fraction, Section, Share, read_yaml, validate
from edge_cl.device.service.sources import is_path

Text = Annotated[str, Field(min_length=1, max_length=2000, pattern=r"^[^\x00-\x1f]*$")]


class Crop(Section):
    """In fractions of the frame, so that it holds at any resolution."""

    left: Share = 0.0
    top: Share = 0.0
    right: Fraction = 1.0
    bottom: Fraction = 1.0

    @model_validator(mode="after")
    def _has_area(self) -> "Crop":
        if self.left >= self.right or self.top >= self.bottom:
            raise ValueError(f"expected left < right and top < bottom, found {self}.")
        return self


def _default_topic() -> str:
    return "edge-cl/" + re.sub(r"[^\w-]", "_", socket.gethostname(), flags=re.ASCII)


class MqttConfig(Section):
    host: Text = "localhost"
    port: Annotated[int, Field(ge=1, le=65535)] | None = None
    username: Text | None = None
    password: Annotated[str | None, Field(repr=False)] = None
    tls: bool = False
    topic: Text = Field(default_factory=_default_topic)
    debounce_s: Annotated[float, Field(ge=0, le=3600)] = 1.0
    discovery: bool = True

    @field_validator("host")
    @classmethod
    def _is_host(cls, host: str) -> str:
        if not re.fullmatch(
            r"([\w-]{1,63}\.)*[\w-]{1,63}\.?|[0-9a-fA-F]*:[0-9a-fA-F.]*:[0-9a-fA-F:.]*",
            host.strip(),
        ):
            raise ValueError("expected only a name or an address. The port has its own key.")
        return host.strip()

    @field_validator("topic")
    @classmethod
    def _can_be_published_to(cls, topic: str) -> str:
        if re.search(r"[+#]|^\$", topic) or not topic.strip("/ "):
            raise ValueError(f"expected a topic without +, # or a leading $, found {topic!r}.")
        return topic.strip().rstrip("/")

    @model_validator(mode="after")
    def _password_has_user(self) -> "MqttConfig":
        if self.password and not self.username:
            raise ValueError("a password needs a username.")
        return self


class ServiceConfig(Section):
    source: Text | None = None
    crop: Crop = Crop()
    fps: Annotated[float, Field(ge=0.01, le=60)] = 5.0
    host: Text = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535)] = 8000
    unknown_strictness: Annotated[float, Field(ge=0, le=100)] | None = None
    mqtt: MqttConfig | None = None


def load_config(file: Path | None, flags: Mapping[str, Any]) -> ServiceConfig:
    """The file, under the flags that were given. A path in the file is relative to the file."""
    values = read_yaml(file) if file else {}
    source = validate(ServiceConfig, values, file).source
    if file and source and is_path(source):
        values["source"] = str(file.absolute().parent / Path(source.strip()).expanduser())
    given = {key: value for key, value in flags.items() if value is not None}
    return validate(ServiceConfig, values | given, "the command line")
