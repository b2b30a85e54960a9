"""Turns messages into a prompt. All that can be refused is settled first, in a draft; only then are pixels encoded."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ovgenai.errors import InputError
from ovgenai.families.base import Plan, Tile
from ovgenai.media.images import Picture
from ovgenai.runtime.budget import plan_pictures
from ovgenai.runtime.codec import SLOT, SLOT_ID
from ovgenai.runtime.config import GenerationConfig
from ovgenai.runtime.messages import Conversation, Message, Visual
from ovgenai.runtime.metrics import PerfMetrics
from ovgenai.runtime.model import LoadedModel
from ovgenai.runtime.prompt import MediaChunk, Prompt, TextChunk
from ovgenai.runtime.vision import EncodedImage


@dataclass(frozen=True)
class Draft:
    ids: np.ndarray
    """The prompt's text, with one `SLOT_ID` for each tile."""
    media: list[tuple[Visual, Plan]] = field(default_factory=list)
    echo: str = ""
    """Goes in front of each answer's text."""

    def __len__(self) -> int:
        return len(self.ids) + sum(plan.tokens - len(plan.tiles) for _, plan in self.media)


def draft_prompt(
    model: LoadedModel, conversation: Conversation, config: GenerationConfig, metrics: PerfMetrics
) -> Draft:
    media = list(zip(conversation.visuals, _plans(model, conversation.visuals, config), strict=True))
    with metrics.timing("chat_template"):
        texts, add_special_tokens = _texts_between_media(model, conversation)
    if len(texts) != len(media) + 1:
        raise InputError(
            f"The chat template placed {len(texts) - 1} of {len(media)} pictures. Put them in a user's turn."
        )
    text = texts[0]
    for (_, plan), following in zip(media, texts[1:], strict=True):
        text += (
            "".join(SLOT if isinstance(item, Tile) else item for item in model.vision.family.layout(plan)) + following
        )
    codec = model.tokenizer.codec
    with metrics.timing("tokenization"):
        ids = codec.encode(text, add_special_tokens=add_special_tokens)
    draft = Draft(ids, media, codec.decode(ids.tolist()) if config.echo else "")
    model.check_prompt(ids, len(draft))
    return draft


def _plans(model: LoadedModel, visuals: list[Visual], config: GenerationConfig) -> list[Plan]:
    if not visuals:
        return []
    encoded = [visual for visual in visuals if isinstance(visual, EncodedImage)]
    if any(visual.fingerprint != model.fingerprint for visual in encoded):
        raise InputError("An encoded image comes from another model. Encode the picture with this pipeline.")
    pictures = [visual for visual in visuals if isinstance(visual, Picture)]
    spent = sum(visual.plan.tokens for visual in encoded)
    plans = iter(plan_pictures(model.vision.family, pictures, config.detail, config.max_visual_tokens, spent))
    return [visual.plan if isinstance(visual, EncodedImage) else next(plans) for visual in visuals]


def _texts_between_media(model: LoadedModel, conversation: Conversation) -> tuple[list[str], bool]:
    """Also says whether the tokenizer is to add its own start and end tokens."""
    tokenizer, family = model.tokenizer, model.vision_family
    if conversation.is_raw:
        texts = [""]
        for part in conversation.messages[0].parts:
            texts += [texts.pop() + part] if isinstance(part, str) else [""]
        return texts, True
    messages = [
        {**message.others, "role": message.role, "content": _content(message, as_parts=family is not None)}
        for message in conversation.messages
    ]
    rendered = tokenizer.render(messages, tools=conversation.tools, extra_context=conversation.extra_context)
    if family is None:
        return [rendered], False
    # Typed text is marked, so only the template's own placeholders match.
    return rendered.split(family.placeholder), not rendered.startswith(tokenizer.special_tokens.get("bos_token", SLOT))


def _content(message: Message, *, as_parts: bool) -> str | list[dict[str, Any]]:
    """The templates of text models take strings, and those of vision models lists."""
    if not as_parts:
        return "".join(map(str, message.parts))
    return [{"type": "text", "text": part} if isinstance(part, str) else {"type": "image"} for part in message.parts]


def encode_prompt(
    model: LoadedModel,
    draft: Draft,
    adapters: Mapping[str, np.ndarray],
    metrics: PerfMetrics,
    check_cancelled: Callable[[], None],
) -> Prompt:
    slots = np.flatnonzero(draft.ids == SLOT_ID).tolist()
    texts = [draft.ids[start + 1 : stop] for start, stop in zip([-1, *slots], [*slots, len(draft.ids)], strict=True)]
    chunks: list[TextChunk | MediaChunk] = [TextChunk(texts[0])]
    with metrics.timing("prepare_embeddings"):
        for chunk, following in zip(_media_chunks(model, draft, adapters, metrics), texts[1:], strict=True):
            chunks += [chunk, TextChunk(following)]
            check_cancelled()
    return Prompt(chunks, model.engine.backend.position_axes)


def _media_chunks(
    model: LoadedModel, draft: Draft, adapters: Mapping[str, np.ndarray], metrics: PerfMetrics
) -> Iterator[MediaChunk]:
    for visual, plan in draft.media:
        if isinstance(visual, EncodedImage):
            encoded = iter(np.split(visual.embeddings, np.cumsum([tile.tokens for tile in plan.tiles])[:-1]))
        else:
            encoded = model.vision.encode(visual.load(), plan, adapters, metrics)
        for tile, rows in zip(plan.tiles, encoded, strict=True):
            positions = model.vision.family.positions(tile)
            yield MediaChunk(rows, positions, int(positions.max()) + 1)
