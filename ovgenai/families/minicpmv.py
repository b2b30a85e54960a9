"""To be written."""

from ovgenai.families.base import VisionFamily


class MiniCPMV(VisionFamily):
    pass
