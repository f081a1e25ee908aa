"""The image on which the ready models are compared with timm."""

import numpy as np


def synthetic_image(side):
    """Seeded patches of colour at three scales, so that every stage of a backbone responds."""
    random = np.random.RandomState(0)  # unlike default_rng, it never changes between releases
    image = np.zeros((side, side, 3), np.uint8)
    for cell in (1, 7, 45):
        colours = random.randint(0, 86, (side, side, 3)).astype(np.uint8)
        image += colours.repeat(cell, 0)[:side].repeat(cell, 1)[:, :side]
    return image
