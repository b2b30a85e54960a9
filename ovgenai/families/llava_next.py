"""To be written."""

from ovgenai.families.base import VisionFamily


class LlavaNext(VisionFamily):
    pass
