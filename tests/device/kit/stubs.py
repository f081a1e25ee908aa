"""A folder of empty wheels, from which the real pip resolves a kit without a network."""

import re
import sysconfig
import zipfile
from importlib import metadata


def write_wheel(folder, name, version, tag="py3-none-any", requires=(), files=None):
    stem = f"{name.replace('-', '_')}-{version}"
    fields = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    fields += [f"Requires-Dist: {requirement}" for requirement in requires]
    with zipfile.ZipFile(path := folder / f"{stem}-{tag}.whl", "w") as wheel:
        wheel.writestr(f"{stem}.dist-info/METADATA", "\n".join(fields) + "\n")
        wheel.writestr(f"{stem}.dist-info/WHEEL", f"Wheel-Version: 1.0\nTag: {tag}\n")
        for inner, text in (files or {}).items():
            wheel.writestr(inner, text)
    return path


def write_index(folder):
    """Installed, these wheels borrow the real packages from the environment of the tests."""
    special = {"numpy", "ai-edge-litert", "tflite-runtime", "fastapi"}
    for name in {re.match(r"[\w.-]+", line)[0] for line in metadata.requires("edge-cl")} - special:
        write_wheel(folder, name, "999")
    requires = ["backport; python_version < '3.11'", "for-arm; platform_machine == 'aarch64'"]
    borrow = {"borrowed.pth": sysconfig.get_path("purelib") + "\n"}
    write_wheel(folder, "fastapi", "999", requires=requires, files=borrow)
    write_wheel(folder, "backport", "1")
    write_wheel(folder, "for-arm", "1")
    for version in ("1.24.4", "1.26.4", "2.4.0"):
        write_wheel(folder, "numpy", version)
    write_wheel(folder, "ai-edge-litert", "2.4.1", requires=["numpy"])
    for version, tag in (
        ("2.13.0", "cp310-cp310-manylinux2014_aarch64"),
        ("2.14.0", "cp310-cp310-manylinux_2_34_aarch64"),
        ("2.14.0", "cp311-cp311-manylinux_2_34_aarch64"),
        ("2.14.0", "cp311-cp311-manylinux_2_34_armv7l"),
    ):
        write_wheel(folder, "tflite-runtime", version, tag, ["numpy"])
    return folder


def use_index(monkeypatch, folder):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", folder.as_uri())
