"""To be written."""

from ovgenai.families.base import VisionFamily


class Phi3V(VisionFamily):
    pass
