"""The commands that get edge-cl onto a board, and check it there."""

import shlex
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from edge_cl.cli.options import MODEL, MODEL_HELP, AsJson
from edge_cl.cli.output import print_json
from edge_cl.device.doctor.finding import Finding
from edge_cl.errors import EdgeCLError

_BOARD_HELP = "pi-zero-2w, pi-4, pi-5, jetson-nano, jetson-orin-nano, jetson-agx-orin, or a file."
_SUBJECT = "[STATE|NAME|BUNDLE]"
Config = Annotated[Path | None, Option(metavar="FILE", help="The settings of `serve`.")]


def pack(
    board: Annotated[str, Option(metavar="NAME", help=_BOARD_HELP)],
    out: Annotated[Path, Option(metavar="KIT", help="The archive to write, such as kit.tar.gz.")],
    subject: Annotated[
        str | None,
        Argument(
            metavar=_SUBJECT,
            help="What to deploy; by default mobilenetv3-large, or mobilenetv4-small on a board "
            "that has no memory for it.",
        ),
    ] = None,
    model: Annotated[
        str | None, Option(metavar=MODEL, help=f"The same as the argument: {MODEL_HELP}.")
    ] = None,
    system: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="For a Pi: bookworm (the default), trixie or bookworm-32. For an Orin: jetpack-6 "
            "(the default), jetpack-5 or jetpack-7.",
        ),
    ] = None,
    config: Config = None,
) -> None:
    """Make an archive that installs the service on a board, offline."""
    from edge_cl.boards import load_board
    from edge_cl.device.kit import pack as packing
    from edge_cl.device.kit.systems import choose_system

    if subject is not None and model is not None:
        raise EdgeCLError(f"Expected one thing to pack, found '{subject}' and --model '{model}'.")
    profile = load_board(board)
    target = choose_system(profile, system)
    packing.pack(model if subject is None else subject, profile, target, config, out)
    installer = f"./{packing.folder_name(out)}/install.sh"
    print(
        f"Wrote {out} ({out.stat().st_size / 1e6:.0f} MB) for {profile.name} with {target.title} "
        f"(Python {target.python}). Copy it to the board, and run there:\n"
        f"  tar xf {shlex.quote(f'./{out.name}')} && sudo {shlex.quote(installer)}"
    )


def _findings(
    subject: str | None, board: str | None, config: Path | None, profile: Path | None
) -> Iterator[Finding]:
    from edge_cl.boards import load_board
    from edge_cl.device.doctor.installation import Machine, check_installation

    chosen = None if board is None else load_board(board)
    yield from (basics := list(check_installation(Machine.this_one(), config is not None)))
    if all(finding.status != "fault" for finding in basics):
        from edge_cl.device.doctor.examination import examine

        yield from examine(subject, chosen, config, profile)


def doctor(
    subject: Annotated[
        str | None,
        Argument(metavar=_SUBJECT, help="What to try; by default the starter bundle."),
    ] = None,
    board: Annotated[str | None, Option(metavar="NAME", help=_BOARD_HELP)] = None,
    config: Config = None,
    write_profile: Annotated[
        Path | None,
        Option(metavar="FILE", help="Write the board's profile, with the measured speeds."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Check this installation with real training. A fault makes the exit code 1."""
    if write_profile and not board:
        raise EdgeCLError("--write-profile needs --board, for the keys that are not measured.")
    findings = []
    for finding in _findings(subject, board, config, write_profile):
        findings.append(finding)
        if not as_json:
            fix = f"\n{'':21}{finding.fix}" if finding.fix else ""
            print(f"{finding.status:9}{finding.check:12}{finding.found}{fix}", flush=True)
    sound = all(finding.status != "fault" for finding in findings)
    if as_json:
        print_json({"ok": sound, "checks": [asdict(finding) for finding in findings]})
    if not sound:
        raise Exit(1)
