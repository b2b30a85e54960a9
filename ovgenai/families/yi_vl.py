"""To be written."""

from ovgenai.families.base import VisionFamily


class YiVL(VisionFamily):
    pass
