"""One module for each further family. `tests/support/catalogue.py` finds them, and reads any of these names:

VISION, TEXT  builders of tiny checkpoints by name, as in tiny.py
OTHERS        the same for models that have tests of their own
LAYOUTS       by checkpoint name and layout name, functions that rewrite a folder and keep its model as it is
ASSEMBLED     by `family_name`, the `reference.Assembled` class of a family that transformers lacks
IMAGE_PROCESSORS  by model type, the class to use where transformers has none with Pillow
"""
