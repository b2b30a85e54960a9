"""To be written."""

from ovgenai.families.base import VisionFamily


class GlmEdgeV(VisionFamily):
    pass
