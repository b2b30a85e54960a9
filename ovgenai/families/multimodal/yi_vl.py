"""Yi-VL: LLaVA in its first makers' form, with a norm after each layer of the projector.

Its `vision_config` and its processor come from a subfolder, which `export/checkpoints/subfolders.py` gathers.
"""

from collections.abc import Mapping
from dataclasses import replace

from ovgenai.families.multimodal.llava import Llava
from ovgenai.graphs.blocks import gelu, layer_norm, linear
from ovgenai.graphs.ops import Node
from ovgenai.graphs.vit import CLIP, ClipTower
from ovgenai.graphs.weights import Weights
from ovgenai.settings import Settings

_PROJECTOR = "mlp2x_gelu_Norm"
_EPS = 1e-5
_SYSTEM = (
    "This is a chat between an inquisitive human and an AI assistant. Assume the role of the AI assistant. Read all "
    "the images carefully, and respond to the human's questions with informative, helpful, detailed and polite "
    "answers. 这是一个好奇的人类和一个人工智能助手之间的对话。假设你扮演这个AI助手的角色。"
    "仔细阅读所有的图像，并对人类的问题做出信息丰富、有帮助、详细的和礼貌的回答。"
)
"""The words that it was trained with."""
_TEMPLATE = """\
{%- set has_system = messages[0].role == 'system' -%}
{{- (messages[0].content if has_system else "SYSTEM") + '\\n\\n' -}}
{%- for turn in messages[1 if has_system else 0:] -%}
  {%- if turn.role == 'user' -%}
    {{- '### Human: ' + turn.content + '\\n' -}}
  {%- elif turn.role == 'assistant' -%}
    {{- '### Assistant: ' + turn.content | trim + '\\n' -}}
  {%- else -%}
    {{- raise_exception('Yi-VL takes a first system turn, and then only user and assistant turns.') -}}
  {%- endif -%}
{%- endfor -%}
{{- '### Assistant:' if add_generation_prompt else '' -}}
"""


def refuse_other_projectors(config: Settings) -> None:
    kind = config.get("mm_projector_type", str, "linear")
    if kind != _PROJECTOR:
        raise config.error(
            "mm_projector_type",
            f"is {kind!r}. Of checkpoints in the original LLaVA form, ovgenai implements only Yi-VL's {_PROJECTOR!r}. "
            "Use this model's conversion by llava-hf, such as llava-hf/llava-1.5-7b-hf",
        )


class YiVL(Llava):
    placeholder = "<image_placeholder>"
    template_takes_parts = False
    template = _TEMPLATE.replace("SYSTEM", _SYSTEM)
    stop_strings = ("\n###", "###")

    def __init__(self, config: Settings, processor: Settings) -> None:
        refuse_other_projectors(config)
        config.choice("mm_use_im_start_end", False)
        config.choice("mm_patch_merge_type", "flat")
        depth = ClipTower(config.section("vision_config"), CLIP).depth
        layer = config.get("mm_vision_select_layer", int)
        if not -depth - 1 <= layer <= depth:
            raise config.error("mm_vision_select_layer", f"is {layer}, but the vision tower has {depth} layers")
        drops_first = config.choice("mm_vision_select_feature", "patch", "cls_patch") == "patch"
        pads = config.choice("image_aspect_ratio", "square", "pad") == "pad"
        features = {
            "vision_feature_layer": layer,
            "vision_feature_select_strategy": "default" if drops_first else "full",
        }
        padding = {"image_processor_type": "LlavaImageProcessor", "do_pad": pads}
        super().__init__(_overruled(config, features), _overruled(processor, padding))
        self.text_config = _overruled(config, {"model_type": "llama"})

    def _tower_weights(self, weights: Weights) -> Weights:
        return weights / "model.vision_tower.vision_tower.vision_model"

    def _project(self, x: Node, weights: Weights, hidden_size: int) -> Node:
        layers = weights / "model.mm_projector"
        x = gelu(layer_norm(linear(x, layers / 0, hidden_size), layers / 1, _EPS))
        return layer_norm(linear(x, layers / 3, hidden_size), layers / 4, _EPS)


def _overruled(settings: Settings, values: Mapping[str, object]) -> Settings:
    return replace(settings, values={**settings.values, **values})
