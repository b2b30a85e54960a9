"""What transformers computes in f32 with its Pillow image processors: the answers that ours must equal.

torch and transformers take ten seconds to import, so only what computes an answer that is not kept imports them.
"""

from dataclasses import dataclass, replace
from functools import cache, wraps
from pathlib import Path

import numpy as np
from PIL import Image

from ovgenai.families.registry import family_name
from ovgenai.settings import Settings
from tests.support import kept

NEAR_TIE = 1e-3


@dataclass(frozen=True)
class Answer:
    prompt_ids: list[int]
    visual_tokens: int
    tokens: list[int]  # the generated ones, with the final end token if there was one
    margins: list[float]  # at each step, the best score less the second best
    text: str

    @property
    def prompt_tokens(self):
        return len(self.prompt_ids)


class Assembled:
    """A family that transformers lacks, put together from its layers. It is made from a checkpoint's folder."""

    decoder = tokenizer = None

    def features(self, image):
        """The rows `[tokens, hidden]` of a PIL image, as a tensor."""
        raise NotImplementedError

    def prompt(self, messages, images):
        """Token ids, with -1 for each row of the pictures."""
        raise NotImplementedError

    def greedy(self, messages, images, max_new_tokens):
        import torch

        ids = torch.tensor(self.prompt(messages, images))
        rows = self.decoder.get_input_embeddings()(ids.clamp(min=0))
        if images:
            rows[ids < 0] = torch.cat([self.features(image) for image in images])
        inputs = {"input_ids": ids.clamp(min=0)[None], "attention_mask": torch.ones_like(ids)[None]}
        answer = greedy_from(self.decoder, self.tokenizer, inputs | {"inputs_embeds": rows[None]}, max_new_tokens)
        return replace(answer, prompt_ids=ids.tolist(), visual_tokens=int((ids < 0).sum()))


@cache
def assembled(checkpoint):
    from tests.support.catalogue import ASSEMBLED

    if not Path(checkpoint).is_dir():
        return None
    kind = ASSEMBLED.get(family_name(Settings.read(Path(checkpoint, "config.json"))))
    return kind and kind(checkpoint)


@cache
def load(checkpoint):
    """The model and its processor; for a text model, its tokenizer."""
    import torch
    import transformers as tf

    from tests.support.catalogue import IMAGE_PROCESSORS

    config = tf.AutoConfig.from_pretrained(checkpoint)
    sees = hasattr(config, "vision_config")
    # Only GPT-2's eager attention obeys `scale_attn_weights` and `scale_attn_by_inverse_layer_idx`.
    options = {"attn_implementation": "eager"} if config.model_type == "gpt2" else {}
    auto_class = tf.AutoModelForImageTextToText if sees else tf.AutoModelForCausalLM
    model, report = auto_class.from_pretrained(checkpoint, dtype=torch.float32, output_loading_info=True, **options)
    assert not report["missing_keys"], f"transformers made up tensors that {checkpoint} lacks: {report}"
    if not sees:
        return model, tf.AutoTokenizer.from_pretrained(checkpoint)
    processor = tf.AutoProcessor.from_pretrained(checkpoint)
    if own := IMAGE_PROCESSORS.get(config.model_type):
        processor.image_processor = own.from_pretrained(checkpoint)
    else:
        processor.image_processor = tf.AutoImageProcessor.from_pretrained(checkpoint, backend="pil")
    return model, processor


def _without_gradients(compute):
    @wraps(compute)
    def run(*arguments, **options):
        import torch

        with torch.no_grad():
            return compute(*arguments, **options)

    return run


def _pillow(image):
    return Image.fromarray(image) if isinstance(image, np.ndarray) else image


def user_turn(text, images=()):
    return {"role": "user", "content": [*({"type": "image"} for _ in images), {"type": "text", "text": text}]}


def _inputs(processor, messages, images, options):
    import transformers as tf

    text_only = isinstance(processor, tf.PreTrainedTokenizerBase)
    if text_only and not processor.chat_template:
        return processor(text=[messages], return_tensors="pt")
    if isinstance(messages, str):
        messages = [{"role": "user", "content": messages}] if text_only else [user_turn(messages, images)]
    text = processor.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    if images:
        options = options | {"images": [_pillow(image) for image in images]}
    start = getattr(processor, "tokenizer", processor).bos_token
    add_start = not text_only and not (start and text.startswith(start))  # as a processor's apply_chat_template does
    return processor(text=[text], add_special_tokens=add_start, return_tensors="pt", **options)


@kept.by_checkpoint
@_without_gradients
def greedy(checkpoint, messages, images=(), max_new_tokens=16, **processor_options):
    """Answer a conversation, or a prompt that follows the pictures (arrays or PIL images) in one user turn."""
    if model := assembled(checkpoint):
        messages = [user_turn(messages, images)] if isinstance(messages, str) else messages
        return model.greedy(messages, [_pillow(image) for image in images], max_new_tokens)
    model, processor = load(checkpoint)
    return greedy_from(model, processor, _inputs(processor, messages, images, processor_options), max_new_tokens)


@_without_gradients
def greedy_from(model, processor, inputs, max_new_tokens):
    import torch

    output = model.generate(
        **inputs, max_new_tokens=max_new_tokens, do_sample=False, output_scores=True, return_dict_in_generate=True
    )
    prompt_ids = inputs["input_ids"][0].tolist()
    tokens = output.sequences[0, len(prompt_ids) :].tolist()
    best = torch.cat(output.scores).topk(2).values
    return Answer(
        prompt_ids=prompt_ids,
        visual_tokens=prompt_ids.count(getattr(model.config, "image_token_id", None)),
        tokens=tokens,
        margins=(best[:, 0] - best[:, 1]).tolist(),
        text=processor.decode(tokens, skip_special_tokens=True),
    )


@kept.by_checkpoint
@_without_gradients
def uncached(checkpoint, prompt_ids, steps):
    """Greedy tokens and the sum of their log-probabilities, from a whole forward pass for each token."""
    import torch

    model, tokenizer = load(checkpoint)
    tokens, margins, score = [], [], 0.0
    while len(tokens) < steps and tokenizer.eos_token_id not in tokens:
        logits = model(torch.tensor([[*prompt_ids, *tokens]]), use_cache=False).logits[0, -1]
        best, ids = logits.log_softmax(-1).topk(2)
        tokens.append(int(ids[0]))
        margins.append(float(best[0] - best[1]))
        score += float(best[0])
    return Answer(list(prompt_ids), 0, tokens, margins, tokenizer.decode(tokens, skip_special_tokens=True)), score


@kept.by_checkpoint
@_without_gradients
def beams(checkpoint, messages, **options):
    """The tokens of each returned beam, up to its end token, and their scores."""
    model, tokenizer = load(checkpoint)
    inputs, end = _inputs(tokenizer, messages, (), {}), tokenizer.eos_token_id
    output = model.generate(**inputs, do_sample=False, output_scores=True, return_dict_in_generate=True, **options)
    rows = output.sequences[:, inputs["input_ids"].shape[1] :].tolist()
    return [row[: row.index(end) + 1] if end in row else row for row in rows], output.sequences_scores.tolist()


@kept.by_checkpoint
@_without_gradients
def image_features(checkpoint, image, **processor_options):
    """The rows that stand for a picture in the prompt, as float32 [tokens, hidden]."""
    import torch

    if model := assembled(checkpoint):
        return model.features(_pillow(image)).numpy()
    model, processor = load(checkpoint)
    inputs = processor.image_processor([_pillow(image)], return_tensors="pt", **processor_options)
    for name in ("num_crops", "num_soft_tokens_per_image"):
        inputs.pop(name, None)
    return torch.cat(list(model.get_image_features(**inputs).pooler_output)).numpy()


def assert_same_tokens(ours, reference):
    """Demand the reference's tokens. They may part at a near-tie, and nothing after it can then be compared."""
    ours = list(ours)
    for step, (token, expected, margin) in enumerate(zip(ours, reference.tokens, reference.margins, strict=False)):
        if token != expected:
            assert margin < NEAR_TIE, f"step {step} differs at a margin of {margin:.3g}: {ours} != {reference.tokens}"
            return
    assert ours == reference.tokens, f"the lengths differ: {ours} != {reference.tokens}"
