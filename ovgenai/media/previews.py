"""Small pictures to put in a page."""

import base64
import io

import numpy as np
from PIL import Image


def preview_url(picture: np.ndarray | Image.Image, side: int) -> str:
    """A data URL of at most `side` pixels each way."""
    image = picture.copy() if isinstance(picture, Image.Image) else Image.fromarray(picture)
    image.thumbnail((side, side))
    image.save(file := io.BytesIO(), "jpeg", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
