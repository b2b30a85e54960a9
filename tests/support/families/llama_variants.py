"""SmolLM3 and Ministral 3."""

from functools import partial

from tests.support import layouts, tiny, vocabularies

_YARN = {"rope_type": "yarn", "rope_theta": 40.0, "factor": 4.0, "mscale": 1.0, "mscale_all_dim": 1.0}
MINISTRAL = {
    "head_dim": 32,
    "rope_parameters": _YARN | {"original_max_position_embeddings": 16, "llama_4_scaling_beta": 0.4},
}
TEXT = {
    "smollm3": partial(tiny.text_model, "smollm3", vocabularies.llama, no_rope_layer_interval=2),
    "ministral3": partial(tiny.text_model, "ministral3", vocabularies.mistral, **MINISTRAL),
}
LAYOUTS = {"smollm3": {"released": layouts.as_fourth}}
