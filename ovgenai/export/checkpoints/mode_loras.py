"""Finds the LoRAs that a checkpoint brings for its modes: among its own tensors, or in PEFT folders beside them."""

import re
import warnings

from ovgenai.export.checkpoints.checkpoint import Checkpoint
from ovgenai.graphs.quantize import WeightFormat
from ovgenai.graphs.weights import Weights
from ovgenai.package.peft import Lora, Loras, PeftAdapter, plain_name
from ovgenai.settings import Settings


def read_lora(mode: str, checkpoint: Checkpoint, config: Settings) -> Loras | None:
    if f"{mode}_lora" in config:
        return _among_tensors(mode, checkpoint, config.section(f"{mode}_lora"))
    if (folder := checkpoint.folder / f"{mode}-lora").exists():
        adapter = PeftAdapter(folder)
        adapter.check_switchable()
        return adapter
    remedy = "Unless it was merged into the weights, copy that folder from the original model."
    warnings.warn(f"{checkpoint.origin} has no {folder.name}, so {mode} runs without its LoRA. {remedy}", stacklevel=2)
    return None


def _among_tensors(mode: str, checkpoint: Checkpoint, config: Settings) -> Loras:
    rank, loras = config.count("r"), Loras(checkpoint.origin)
    try:
        targets = re.compile(config.get("layer", str, ".*"))
    except re.error as error:
        raise config.error("layer", f"is not a regular expression ({error})") from error
    for module in checkpoint.wrapped_modules:
        if targets.fullmatch(plain_name(module)):
            weights = Weights(checkpoint, WeightFormat("f32"), module)
            outputs, inputs = checkpoint.shape(f"{module}.weight")
            a = weights.array(name := f"lora_A.{mode}.weight", rank, inputs)
            b, scale = weights.array(f"lora_B.{mode}.weight", outputs, rank), config.get("lora_alpha", float) / rank
            loras.loras[plain_name(module)] = Lora(f"{module}.{name}", a, b, scale)
    if not loras.loras:
        raise config.error("layer", "matches no module that has a base_layer. If the LoRA is merged, remove its entry")
    return loras
