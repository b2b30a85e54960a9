"""Plans a prompt: chat template, tokens and media budget. All that can be refused is, before any pixel is encoded."""

import re
import secrets
import weakref
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count, groupby
from os.path import commonprefix
from typing import Any, TypeAlias

import numpy as np

from ovgenai.errors import InputError
from ovgenai.families.processing.plans import Layout, Tile
from ovgenai.families.registry import Modalities
from ovgenai.media.video import Video
from ovgenai.runtime.decoding.grammar import Grammar
from ovgenai.runtime.multimodal.attachments import audio_inputs
from ovgenai.runtime.multimodal.audio import AudioInput, PlannedAudio, plan_audio
from ovgenai.runtime.multimodal.budget import PlannedVisual, VisualBudget
from ovgenai.runtime.multimodal.vision import EncodedImage
from ovgenai.runtime.request.config import GenerationConfig
from ovgenai.runtime.request.metrics import PerfMetrics
from ovgenai.runtime.tasks.generation.chat.format import ChatFormat
from ovgenai.runtime.tasks.generation.chat.reply import ReplyForm
from ovgenai.runtime.tasks.generation.chat.tools import Tools
from ovgenai.runtime.tasks.generation.messages import Conversation, Message
from ovgenai.runtime.tasks.generation.model import GenerationModel
from ovgenai.runtime.text.text_tokenizer import SLOT, SLOT_ID, unmarked

_Media: TypeAlias = list[tuple[PlannedVisual | PlannedAudio, str]]
_OPEN_END = f"\ufdd0{secrets.randbits(96)}"
"""Shows where the template has put the end of a message that is to be continued."""


@dataclass(frozen=True)
class PlannedPrompt:
    ids: np.ndarray
    """The prompt's text, with one `SLOT_ID` for each run of media rows."""
    media: _Media = field(default_factory=list)
    """The media, each with the text of its own message, which is what pruning keeps it relevant to."""
    echo: str = ""
    """The text that goes in front of each answer's text."""
    mode: str | None = None
    """The one of the family's `modes` that the prompt's media call for."""
    header: int = 1
    """The number of tokens at the end that open the answer, as in `Prompt`."""
    reply: ReplyForm | None = None
    """The form that the reply will have, or None for a prompt that is taken as it is."""
    forced_call: Grammar | None = None

    def __len__(self) -> int:
        return int(np.count_nonzero(self.ids != SLOT_ID)) + sum(item.kept_tokens for item, _ in self.media)


def plan_prompt(
    model: GenerationModel, conversation: Conversation, config: GenerationConfig, metrics: PerfMetrics
) -> PlannedPrompt:
    """Plans a conversation's prompt. Pictures on an automatic budget give way to the text around them."""
    tools = Tools.of(conversation.tools if config.tools is None else config.tools, config)
    if not conversation.is_raw:
        if config.continue_final_message:
            conversation = _left_open(conversation)
        conversation = _chat_format(model).prepared(conversation, tools, config)
    if attachments := [attachment for message in conversation.messages for attachment in message.attachments]:
        audio = _planned_audio(model, audio_inputs(attachments))
        budget = VisualBudget(model.vision.modalities, attachments, config.max_visual_tokens, model.device_room)
        _check_encoded(model, budget.media, config)
        while True:
            media = _in_order(conversation.messages, budget.media, audio)
            planned = _render(model, conversation, media, tools, config, metrics)
            if len(planned) <= model.max_prompt or not budget.give_way(len(planned) - model.max_prompt):
                break
        budget.check()
    else:
        planned = _render(model, conversation, [], tools, config, metrics)
    model.check_prompt(planned.ids, len(planned))
    return replace(planned, forced_call=tools.grammar()) if tools.is_forced else planned


def _left_open(conversation: Conversation) -> Conversation:
    *earlier, last = conversation.messages
    if last.role != "assistant" or last.others.get("tool_calls") or last.attachments:
        raise InputError("continue_final_message needs the assistant's text as the last message. Add that.")
    *parts, end = last.parts or [""]
    return replace(conversation, messages=[*earlier, replace(last, parts=[*parts, f"{end}{_OPEN_END}"])])


def _chat_format(model: GenerationModel) -> ChatFormat:
    """The model's chat format, made anew when the caller has set another template."""
    source = "".join(model.tokenizer.templates.values())
    if source not in model.chat_formats:
        render = partial(_whole_text, weakref.proxy(model))  # a cycle would keep the weights mapped
        model.chat_formats = {source: ChatFormat(source, model.tokenizer.text, render)}
    return model.chat_formats[source]


def _whole_text(model: GenerationModel, conversation: Conversation) -> str:
    return SLOT.join(_texts_between_media(model, conversation)[0])


def _render(
    model: GenerationModel,
    conversation: Conversation,
    media: _Media,
    tools: Tools,
    config: GenerationConfig,
    metrics: PerfMetrics,
) -> PlannedPrompt:
    with metrics.timing("chat_template"):
        texts, add_special_tokens = _texts_between_media(model, conversation)
    added, reply = ("", None) if conversation.is_raw else _chat_format(model).ending(texts[-1], tools, config)
    texts[-1] += added
    if len(texts) != len(media) + 1:
        noun = "pictures and recordings" if model.audio else "pictures"
        raise InputError(
            f"The chat template placed {len(texts) - 1} of {len(media)} {noun}. Put them in a user's turn."
        )
    text = texts[0]
    numbers = count()
    for (item, _), following in zip(media, texts[1:], strict=True):
        if isinstance(item, PlannedAudio):
            text += SLOT + following
            continue
        label = "" if isinstance(item.visual, Video) else item.modalities.pictures.label(next(numbers))
        text += label + _with_slots(item.layout) + following
    tokenizer = model.tokenizer.text
    fewest = tokenizer.fewest_tokens(unmarked(text), model.capacity)
    if fewest > model.capacity:
        raise InputError(f"The prompt has at least {fewest} tokens, but the model holds {model.capacity}. Shorten it.")
    with metrics.timing("tokenization"):
        ids = tokenizer.encode(text, add_special_tokens=add_special_tokens)
        header = 1 if model.engine.backend.can_truncate else _header_tokens(model, conversation, texts[-1])
    kinds = {type(item) for item, _ in media}
    family = model.modalities.pictures if model.modalities else None
    mode = family.mode(has_images=PlannedVisual in kinds, has_audio=PlannedAudio in kinds) if family else None
    return PlannedPrompt(ids, media, tokenizer.decode(ids.tolist()) if config.echo else "", mode, header, reply)


def _header_tokens(model: GenerationModel, conversation: Conversation, last: str) -> int:
    """How many tokens the template writes to open the answer. `last` is the prompt's text after its media."""
    without = _texts_between_media(model, conversation, opens_answer=False)[0][-1]
    header = last[len(commonprefix([last, without])) :]  # noqa: RUF071  (it is meant to compare characters)
    return max(1, len(model.tokenizer.text.encode(header, add_special_tokens=False)))


def _check_encoded(model: GenerationModel, media: list[PlannedVisual], config: GenerationConfig) -> None:
    encoder = model.encoder_id(config.adapters)
    if any(isinstance(item.visual, EncodedImage) and item.visual.fingerprint != encoder for item in media):
        raise InputError("An encoded image comes from another model or other adapters. Give the picture itself.")


def _in_order(messages: list[Message], visuals: list[PlannedVisual], audios: list[PlannedAudio]) -> _Media:
    visuals_left = iter(visuals)
    audios_left = iter(audios)
    return [
        (next(audios_left) if isinstance(visual, AudioInput) else next(visuals_left), text)
        for message in messages
        for text in [message.text]
        for item in message.attachments
        for visual in item.visuals
    ]


def _planned_audio(model: GenerationModel, audios: list[AudioInput]) -> list[PlannedAudio]:
    """Plans recordings, and stops once they pass the context, since each is decoded to be counted."""
    planned = []
    tokens = 0
    for audio in audios:
        item = plan_audio(model.modalities, audio)
        planned.append(item)
        tokens = tokens + item.kept_tokens
        if tokens > model.capacity:
            raise InputError(
                f"The audio has at least {tokens} tokens, but the model holds {model.capacity}. Shorten it."
            )
    return planned


def _with_slots(layout: Layout) -> str:
    runs = groupby(layout, lambda part: isinstance(part, Tile))
    return "".join(SLOT if is_media else "".join(map(str, run)) for is_media, run in runs)


def _texts_between_media(
    model: GenerationModel, conversation: Conversation, *, opens_answer: bool = True
) -> tuple[list[str], bool]:
    """The prompt's texts between its media, and whether the tokenizer is to add its own start and end tokens."""
    tokenizer = model.tokenizer
    modalities = model.modalities
    if conversation.is_raw:
        return _text_with_slots(conversation.messages[0]).split(SLOT), True
    turns = conversation.messages
    content = partial(_content, modalities=modalities, as_parts=conversation.as_parts)
    messages = [{**turn.others, "role": turn.role, "content": content(turn)} for turn in turns]
    rendered = tokenizer.render(
        messages, add_generation_prompt=opens_answer, tools=conversation.tools, extra_context=conversation.extra_context
    )
    if turns[-1].text.endswith(_OPEN_END):
        rendered, found, _ = rendered.partition(_OPEN_END)
        if not found:
            raise InputError("The chat template leaves the last message out, so continue_final_message cannot work.")
    if modalities is None:
        return [rendered], False
    written = modalities.pictures.placeholder * modalities.pictures.placeholder_repeats
    texts = rendered.replace(written, SLOT).split(SLOT)  # typed text is marked, so it cannot match
    return texts, not rendered.startswith(tokenizer.special_tokens.get("bos_token", SLOT))


def _text_with_slots(message: Message) -> str:
    return "".join(part if isinstance(part, str) else SLOT * len(part.visuals) for part in message.parts)


def _content(message: Message, modalities: Modalities | None, as_parts: bool) -> str | list[dict[str, Any]]:
    """A video goes through the template as text, since released templates often have no branch for one."""
    if modalities is None or not message.attachments:
        return [{"type": "text", "text": message.text}] if as_parts else message.text
    if not modalities.pictures.template_takes_parts:
        text = _text_with_slots(message)
        return re.sub(f"{SLOT}(?!\n)", f"{SLOT}\n", text) if modalities.pictures.media_end_lines else text
    content: list[dict[str, Any]] = []
    for part in message.parts:
        if isinstance(part, str) or part.kind == "audio" or (part.kind == "video" and modalities.video.tag):
            content.append({"type": "text", "text": part if isinstance(part, str) else SLOT})
        else:
            content += [{"type": "image"} for _ in part.visuals]
    return content
