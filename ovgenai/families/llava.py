"""To be written."""

from ovgenai.families.base import VisionFamily


class Llava(VisionFamily):
    pass
