"""Architectures that have no native builder, and so go through optimum-intel. BLOOM takes no position_ids."""

from functools import partial

from tests.support import tiny, vocabularies

OTHERS = {name: partial(tiny.text_model, name, vocabularies.llama) for name in ("gpt_neox", "bloom")}
