"""What a still camera sees: a drawn room, with sensor noise and changing light."""

import numpy as np
from PIL import Image, ImageDraw


def room(size=(320, 240), *, parcel=None, colour="#c81e1e", plain=False):
    """`parcel` is the left, top and side of a ball that has arrived."""
    width, height = size
    image = Image.new("RGB", size, "#b9b4aa")
    draw = ImageDraw.Draw(image)
    if not plain:
        draw.rectangle((0, 0.6 * height, width, height), fill="#8c8c87")
        draw.rectangle((0.1 * width, 0.1 * height, 0.4 * width, 0.4 * height), fill="#fafaff", outline="black", width=3)
        draw.line((0.25 * width, 0.1 * height, 0.25 * width, 0.4 * height), fill="black", width=2)
        draw.rectangle((0.7 * width, 0.15 * height, 0.88 * width, 0.6 * height), fill="#5a4632")
    if parcel:
        left, top, side = parcel
        draw.ellipse((left, top, left + side, top + side), fill=colour)
    return np.asarray(image)


def filmed(pixels, rng, *, gain=1.0, shift=0.0, slope=0.0, noise=3.0):
    """`slope` lights one side more than the other."""
    light = gain * (1 + slope * np.linspace(-1, 1, pixels.shape[1]))[:, None]
    return np.rint(pixels * light + shift + rng.normal(0, noise, pixels.shape)).clip(0, 255).astype(np.uint8)


def delivery(size=(320, 240), parcel=(150, 170, 14)):
    """60 frames: the light rises at 15 and falls at 45, and the parcel comes at 30."""
    rng = np.random.default_rng(0)
    for index in range(60):
        gain = 1.1 if 15 <= index < 45 else 0.9 if index >= 45 else 1
        yield filmed(room(size, parcel=parcel if index >= 30 else None), rng, gain=gain)
