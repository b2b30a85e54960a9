"""To be written."""

from ovgenai.families.llama import Llama


class Glm(Llama):
    pass
