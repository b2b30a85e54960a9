"""What `inspect` calls supported is what exports."""

import pytest

from ovgenai.export.checkpoints.source import look_up
from ovgenai.export.forecast import ExportEstimate
from ovgenai.export.options import ExportOptions
from tests.support import catalogue
from tests.support.families import unbuilt

NAMES = [name for name in catalogue.BUILDERS if name not in unbuilt.OTHERS]


@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.slow] * ("tts" in name)) for name in NAMES])
def test_no_family_is_refused_on_hollow_weights(checkpoint, name):
    assert ExportEstimate.of(look_up(str(checkpoint(name))), ExportOptions(), is_thorough=True).refusal is None
