"""To be written."""

from ovgenai.families.base import VisionFamily


class Pixtral(VisionFamily):
    pass


class Mistral3(VisionFamily):
    pass
