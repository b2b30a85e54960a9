"""One request, from its draft to its result: the decode loop."""

from collections.abc import Generator

import numpy as np

from ovgenai.runtime.assembly import Draft, encode_prompt
from ovgenai.runtime.codec import StreamDecoder
from ovgenai.runtime.config import UNLIMITED, GenerationConfig
from ovgenai.runtime.metrics import PerfMetrics
from ovgenai.runtime.model import LoadedModel
from ovgenai.runtime.results import DecodedResults, GenerationFinishReason, Usage
from ovgenai.runtime.sampling import choose, end_tokens, penalised


def generate(
    model: LoadedModel, draft: Draft, config: GenerationConfig, metrics: PerfMetrics, called: float
) -> Generator[str, None, DecodedResults]:
    """Yields the answer's text as it comes. `called` is the clock at the caller's call."""
    prompt = encode_prompt(model, draft, metrics, lambda: None)
    limit = config.max_new_tokens if config.max_new_tokens != UNLIMITED else config.max_length - len(prompt)
    limit = max(1, min(limit, model.context_length - len(prompt)))
    rng, ends, decoder = (
        np.random.default_rng(config.rng_seed),
        end_tokens(config),
        StreamDecoder(model.tokenizer.codec),
    )
    text, reason, clock = "", GenerationFinishReason.NONE, called
    sequence = model.engine.open(prompt)
    try:
        while reason is GenerationFinishReason.NONE:
            model.engine.step([sequence])
            if sequence.logits is None:
                continue
            token = choose(penalised(sequence.logits, sequence, config), config, rng)
            clock = metrics.record("next_token" if sequence.tokens else "first_token", clock)
            sequence.tokens.append(token)
            if token in ends:
                reason, piece = GenerationFinishReason.STOP, decoder.end()
            elif len(sequence.tokens) == limit:
                reason, piece = GenerationFinishReason.LENGTH, decoder.add(token) + decoder.end()
            else:
                piece = decoder.add(token)
            text += piece
            if piece:
                yield piece
    finally:
        model.engine.release(sequence)
    metrics.input_tokens, metrics.generated_tokens = len(prompt), len(sequence.tokens)
    usage = Usage(len(prompt), prompt.visual_tokens, 0, len(sequence.tokens))
    return DecodedResults([text], [sequence.tokens], [reason], usage, metrics)
