"""Every tiny checkpoint that the tests can build."""

import pkgutil
from importlib import import_module

from tests.support import families, layouts, tiny

_MODULES = [import_module(f"{families.__name__}.{module.name}") for module in pkgutil.iter_modules(families.__path__)]


def _gathered(name):
    return {key: value for module in _MODULES for key, value in getattr(module, name, {}).items()}


VISION, TEXT = tiny.VISION | _gathered("VISION"), tiny.TEXT | _gathered("TEXT")
BUILDERS = VISION | TEXT | _gathered("OTHERS")
RECURRENT = ("lfm2", "lfm2_moe", "lfm2_vl", "qwen3_5_text", "qwen3_5", "qwen3_5_moe")
OWN_LAYOUTS = _gathered("LAYOUTS")
ASSEMBLED = _gathered("ASSEMBLED")
IMAGE_PROCESSORS = _gathered("IMAGE_PROCESSORS")


def rewriter(name, layout):
    return OWN_LAYOUTS.get(name, {}).get(layout) or layouts.LAYOUTS[layout]
