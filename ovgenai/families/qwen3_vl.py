"""To be written."""

from ovgenai.families.base import VisionFamily


class Qwen3VL(VisionFamily):
    pass
