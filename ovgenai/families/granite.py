"""To be written."""

from ovgenai.families.llama import Llama


class Granite(Llama):
    pass
