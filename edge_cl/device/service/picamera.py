"""A program that writes a Raspberry Pi camera's frames to a descriptor, as PPM: `FD FPS`."""

import importlib
import os
import sys
import time

_WIDTH = 960


def main(descriptor: int, fps: float) -> None:
    try:
        picamera2 = importlib.import_module("picamera2")
    except (ImportError, ValueError) as error:  # ValueError: built for the system's numpy
        sys.exit(
            f"picamera2 cannot be imported ({error}). Run `sudo apt install python3-picamera2`, "
            "make the environment with --system-site-packages, and keep the system's numpy."
        )
    if not picamera2.Picamera2.global_camera_info():
        sys.exit("No camera is connected. Check its cable with `rpicam-hello --list-cameras`.")
    camera = picamera2.Picamera2()
    width, height = camera.sensor_resolution
    camera.configure(
        camera.create_video_configuration(
            # libcamera names formats from the last byte, so this one is R, G, B in memory.
            main={"format": "BGR888", "size": (_WIDTH, _WIDTH * height // width // 2 * 2)},
            # The binned mode sees the whole scene. Smaller modes see only its middle.
            raw={"size": (width // 2, height // 2)},
            buffer_count=3,
        )
    )
    camera.start()
    with os.fdopen(descriptor, "wb") as out:
        while True:
            due = time.monotonic() + 1 / fps
            pixels = camera.capture_array("main")
            out.write(b"P6\n%d %d\n255\n" % (pixels.shape[1], pixels.shape[0]) + pixels.tobytes())
            out.flush()
            time.sleep(max(0.0, due - time.monotonic()))


if __name__ == "__main__":
    main(int(sys.argv[1]), float(sys.argv[2]))
