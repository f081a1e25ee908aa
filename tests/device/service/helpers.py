"""Waiting without a stopwatch, and the service as a user starts it."""

import io
import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest
from PIL import Image

from tests.pictures import pictures


def needs(program):
    path = shutil.which(program, path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
    return path or pytest.skip(f"needs {program}")


def eventually(condition, timeout_s=40, poll_s=0.02):
    """The condition's first true value. The limit is there to end a failing test, not to time it."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(poll_s)
    return value


def encoded(image, kind="PNG", **options):
    image = image if isinstance(image, Image.Image) else Image.fromarray(image)
    image.save(stream := io.BytesIO(), kind, **options)
    return stream.getvalue()


def photo(colour, seed=99):
    return encoded(pictures(colour, 1, seed)[0])


def post(client, label, content, **params):
    return client.post("/api/examples", params={"label": label, **params}, content=content)


def teach(client, *colours, count=6):
    for colour in colours:
        for image in pictures(colour, count):
            post(client, colour, encoded(image)).raise_for_status()
    settle(client)


def settle(client):
    """Until every label is trained on and in a snapshot."""

    def done():
        status = client.get("/api/status").json()
        return not status["unsaved_examples"] and not status["training"]

    eventually(done)


def top(answer):
    return max(answer["scores"], key=answer["scores"].get, default=None)


def best(client, content):
    return top(client.post("/api/predict", content=content).raise_for_status().json())


def on_camera(client):
    response = client.get("/api/frame")
    return top(response.json()) if response.status_code == 200 else None


def problems(client):
    response = client.get("/healthz")
    found = response.json()["problems"]
    assert response.status_code == (503 if found else 200)
    return found


def write_video(path, images, fps=10):
    """Lossless, so that no codec's colours stand between the test and the product."""
    command = [needs("ffmpeg"), "-v", "error", "-y", "-framerate", str(fps), "-f", "image2pipe"]
    command += ["-i", "-", "-c:v", "ffv1", "-threads", "1", f"file:{path}"]
    subprocess.run(command, input=b"".join(encoded(image, "PPM") for image in images), check=True)
    return path


@contextmanager
def served(*arguments, env=None, before=()):
    """`edge-cl serve` as a process. Gives an HTTP client, with the process as `.process`."""
    import httpx

    command = [*before, sys.executable, "-m", "edge_cl", "serve", "--port", "0", "--threads", "1"]
    with subprocess.Popen(
        [*map(str, command), *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"EDGE_CL_TOKEN": ""} | (env or {}),
    ) as process:
        try:
            line = process.stdout.readline()
            assert line, process.stderr.read()
            with httpx.Client(base_url=line.split()[-1], timeout=60, trust_env=False) as client:
                client.process = process
                yield client
        finally:
            killed = process.poll() is not None
            process.terminate()
            _, errors = process.communicate(timeout=60)
        assert killed or process.returncode == 0, errors
        assert "Traceback" not in errors, errors
