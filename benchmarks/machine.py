"""The machine's limits, and the arithmetic and memory traffic that each stage cannot do without."""

import json

from benchmarks import models
from benchmarks.harness import Settings
from benchmarks.processes import Worker
from benchmarks.report import Record, Result, Results
from benchmarks.text_cases import PROMPT_TOKENS


def _config(settings: Settings, model: str) -> Record:
    return json.loads((models.checkpoint(settings, model) / "config.json").read_bytes())


def _tile_flops(config: Record) -> int:
    """Of SigLIP's layers. The released config leaves out two sizes that are transformers' defaults."""
    vision = {"intermediate_size": 3072, "num_hidden_layers": 12, **config["vision_config"]}
    width, patches = vision["hidden_size"], (vision["image_size"] // vision["patch_size"]) ** 2
    weights = 4 * width**2 + 2 * width * vision["intermediate_size"]
    return vision["num_hidden_layers"] * (2 * patches * weights + 4 * patches**2 * width)


def _decoder_work(config: Record) -> Record:
    """Prefill needs half of the attention matrix and one row of logits. A token reads every weight, a byte each."""
    width, layers = config["hidden_size"], config["num_hidden_layers"]
    kv_width = width * config["num_key_value_heads"] // config["num_attention_heads"]
    weights = layers * width * (2 * width + 2 * kv_width + 3 * config["intermediate_size"])
    head, attention = width * config["vocab_size"], 2 * layers * PROMPT_TOKENS**2 * width
    return {"prefill_flops": 2 * (PROMPT_TOKENS * weights + head) + attention, "token_bytes": weights + head}


def machine(settings: Settings) -> Results:
    with Worker(settings.python, "limits", threads=models.CORES) as worker:
        sample = worker.call("measure")
    facts = {name: round(sample[name], 1) for name in ("gflops", "read_gb_per_second")}
    facts["tile_flops"] = _tile_flops(_config(settings, models.SMOLVLM))
    facts |= _decoder_work(_config(settings, models.SMOLLM2))
    yield "machine", Result("A 2048x2048 f32 MatMul through OpenVINO, and reading 1 GiB on every core", facts=facts)
