"""Parts of chat requests."""

import base64
import io

import numpy as np
from PIL import Image

from tests.support.awkward import picture


def png(pixels):
    (Image.fromarray(pixels) if isinstance(pixels, np.ndarray) else pixels).save(file := io.BytesIO(), "png")
    return file.getvalue()


def data_url(content):
    return "data:image/png;base64," + base64.b64encode(content).decode()


def asking(*urls, text="What is this?"):
    parts = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    return [{"role": "user", "content": [*parts, {"type": "text", "text": text}]}]


PHOTO = png(picture(130, 90))
