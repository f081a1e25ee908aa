"""The systemd unit, its user, and starting and stopping it."""

import os
import shutil
import subprocess
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from string import Template

from . import changes
from .kit import InstallError
from .layout import Layout

NAME = "edge-cl"


def _quoted(word: object) -> str:
    return '"' + str(word).replace('"', '\\"').replace("%", "%%") + '"'


def unit_text(layout: Layout, system: str) -> str:
    # systemd refuses a program whose path has a quote in it, but takes any argument.
    words = [_quoted(word) for word in (layout.launcher, *layout.serve_arguments)]
    # A Jetson's CSI camera is reached through a socket in /tmp.
    jetson = system.startswith("jetpack")
    return Template((Path(__file__).parent / "edge-cl.service.in").read_text("utf-8")).substitute(
        command=" ".join(["/bin/sh", *words]).replace("$", "$$"),
        state_path=_quoted(layout.state),
        environment_file=str(layout.environment).replace("%", "%%"),
        temporary_files="ReadWritePaths=/tmp" if jetson else "PrivateTmp=yes",
    )


def _run(*command: object) -> subprocess.CompletedProcess[str]:
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)


def _must(*command: object, advice: str = "") -> None:
    if (done := _run(*command)).returncode:
        words = " ".join(map(str, command))
        raise InstallError(f"`{words}` failed: {done.stderr.strip()} {advice}".strip())


@dataclass(frozen=True)
class Service:
    """`root` is where /etc and /usr are."""

    layout: Layout
    root: Path = Path("/")

    def check(self) -> None:
        if not shutil.which("systemctl") or _run("systemctl", "show-environment").returncode:
            raise InstallError("systemd is not running here. Pass --no-service.")
        if not os.access(self.root / "etc", os.W_OK):
            raise InstallError("Only root can install a service. Use sudo, or pass --no-service.")

    def stop(self, undo: ExitStack) -> None:
        if _run("systemctl", "is-active", NAME).stdout.strip() in ("active", "activating"):
            undo.callback(_run, "systemctl", "start", NAME)
            _must("systemctl", "stop", NAME)

    def start(self, undo: ExitStack) -> None:
        """Returns once the service has said that it is ready."""
        layout, unit = self.layout, self.root / "etc/systemd/system" / self.layout.unit.name
        if _run("id", NAME).returncode:
            _must("useradd", "--system", "--user-group", "--groups=video", "--no-create-home", NAME)
        _must("chown", "-R", "-H", f"{NAME}:{NAME}", layout.state)
        _must("chown", f"root:{NAME}", layout.config)
        _must(
            *("runuser", "-u", NAME, "--", layout.launcher, "--version"),
            advice=f"The user {NAME} must be able to read {layout.prefix} and the Python that it "
            "runs on. Keep both out of home folders.",
        )
        is_new = not unit.exists()
        undo.callback(_run, "systemctl", "daemon-reload")
        changes.write(undo, unit, layout.unit.read_bytes())
        changes.link(undo, self.root / "usr/local/bin" / NAME, layout.launcher)
        _must("systemctl", "daemon-reload")
        if is_new:
            undo.callback(_run, "systemctl", "disable", NAME)
        _must("systemctl", "enable", NAME)
        undo.callback(_run, "systemctl", "stop", NAME)
        _must("systemctl", "restart", NAME, advice=f"See why with: journalctl -e -u {NAME}")
