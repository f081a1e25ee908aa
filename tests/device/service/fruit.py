"""Drawn fruit on a table: frames that the project may ship, for the browser test and the README."""

import numpy as np
from PIL import Image

FRUIT = {
    "apple": ((205, 30, 38), 1.06, 1.0),
    "lemon": ((250, 214, 36), 1.25, 0.88),
    "plum": ((74, 44, 150), 0.9, 1.0),
    "lime": ((70, 175, 40), 1.02, 0.9),
    "orange": ((250, 125, 14), 1.02, 1.02),
}
"""Each one's colour, width and height."""


def _ellipse(x, y, width, height, turn=0.0):
    """Coordinates in which the ellipse is the unit circle."""
    cos, sin = np.cos(turn), np.sin(turn)
    return (x * cos + y * sin) / width, (y * cos - x * sin) / height


def _paint(scene, colour, u, v, sharpness=70.0, opacity=1.0):
    cover = opacity * ((1 - np.hypot(u, v)) * sharpness).clip(0, 1)[..., None]
    scene += cover * (np.asarray(colour, np.float32) - scene)


def fruit(name, seed, size=(480, 288)):
    """In a place and a light of its own."""
    (colour, wide, tall), rng = FRUIT[name], np.random.default_rng(seed)
    y, x = np.mgrid[: size[1], : size[0]].astype(np.float32) / size[1]
    x -= size[0] / size[1] / 2
    table = ((y - 0.62) * 90).clip(0, 1)[..., None]
    scene = (1 - table) * np.float32([222, 230, 226]) + table * np.float32([205, 190, 168])
    scene *= (1 - 0.16 * x * x)[..., None]
    radius, turn = rng.uniform(0.325, 0.345), rng.uniform(-0.2, 0.2)
    x, y = x - rng.uniform(-0.02, 0.02), y - (0.88 - radius * tall)
    shadow = _ellipse(x - 0.06, y - radius * tall + 0.01, 1.3 * radius * wide, 0.09)
    _paint(scene, (70, 55, 40), *shadow, sharpness=1.4, opacity=0.6)
    u, v = _ellipse(x, y, radius * wide, radius * tall, turn)
    if name == "lemon":
        _paint(scene, np.multiply(colour, 0.85), (np.abs(u) - 0.93) / 0.2, v / 0.24, 14)
    if name in ("apple", "plum"):
        _paint(scene, (90, 60, 35), u / 0.04, (v + 1.05) / 0.22, 4)
        _paint(scene, (62, 142, 66), *_ellipse(u - 0.3, v + 1.13, 0.3, 0.11, -0.4), 12)
    depth = np.sqrt((1 - u * u - v * v).clip(0))
    facing = (-0.4 * u - 0.5 * v + 0.77 * depth).clip(0, 1)[..., None]
    _paint(scene, np.float32(colour) * (0.55 + 0.5 * facing) + 110 * facing**50, u, v)
    scene = scene * rng.uniform(0.995, 1.005) + rng.normal(0, 1.0, (*x.shape, 1))
    return Image.fromarray(scene.clip(0, 255).astype(np.uint8))
