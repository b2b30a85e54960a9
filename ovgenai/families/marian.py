"""To be written."""

from ovgenai.families.base import Blueprint


class Marian(Blueprint):
    pass
