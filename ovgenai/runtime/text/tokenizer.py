"""The public tokenizer, with openvino.genai's methods."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import openvino as ov

from ovgenai.errors import InputError, check_choice, check_count
from ovgenai.runtime.text.chat_tokenizer import ChatTokenizer
from ovgenai.runtime.text.history import ChatHistory
from ovgenai.runtime.text.text_tokenizer import unmarked


@dataclass
class TokenizedInputs:
    input_ids: ov.Tensor
    attention_mask: ov.Tensor


class Tokenizer:
    def __init__(self, tokenizer_path: str | os.PathLike[str] | ChatTokenizer, *graphs: object) -> None:
        """`tokenizer_path` is a folder with a tokenizer.json: a package, a checkpoint or an optimum-intel export.

        A pipeline passes the tokenizer that it has loaded, so that both share one chat template.
        """
        if graphs:
            raise InputError("ovgenai does not run tokenizer IR from memory. Give the folder that has tokenizer.json.")
        if not isinstance(tokenizer_path, ChatTokenizer):
            tokenizer_path = ChatTokenizer(Path(tokenizer_path))
        self._chat = tokenizer_path

    def encode(
        self,
        prompts: str | Sequence[str],
        add_special_tokens: bool = True,
        pad_to_max_length: bool = False,
        max_length: int | None = None,
        padding_side: str | None = None,
        truncation: bool = False,
    ) -> TokenizedInputs:
        """Encodes prompts.

        Rows are padded to the longest, or to `max_length`. Special tokens in the text count as such.
        """
        texts = [prompts] if isinstance(prompts, str) else list(prompts)
        if not texts or not all(isinstance(text, str) for text in texts) or not isinstance(add_special_tokens, bool):
            raise InputError("encode takes a string or a list of strings; pairs of texts are not implemented.")
        side = padding_side or self._chat.padding_side
        check_choice("padding_side", side, ("left", "right"))
        if pad_to_max_length or truncation or max_length is not None:
            check_count("max_length", max_length)
        limit = max_length if truncation else None
        rows = [self._chat.text.encode(text, add_special_tokens=add_special_tokens, limit=limit) for text in texts]
        width = max(*map(len, rows), (pad_to_max_length and max_length) or 0)
        pad = "pad_token" if "pad_token" in self._chat.special_tokens else "eos_token"
        filler = max(self._chat.special_id(pad), 0)
        ids = np.full((len(rows), width), filler, np.int64)
        mask = np.zeros((len(rows), width), np.int64)
        for index, row in enumerate(rows):
            span = slice(width - len(row), width) if side == "left" else slice(len(row))
            ids[index, span] = row
            mask[index, span] = 1
        return TokenizedInputs(ov.Tensor(ids), ov.Tensor(mask))

    def decode(self, tokens: Any, skip_special_tokens: bool = True) -> Any:
        """A string for a flat list of ids; a list of strings for several rows or a tensor."""
        rows = tokens.data if isinstance(tokens, ov.Tensor) else tokens
        if len(rows) and np.ndim(rows[0]):
            return [self.decode(row, skip_special_tokens) for row in rows]
        return self._chat.text.decode([int(token) for token in rows], skip_special_tokens=skip_special_tokens)

    def apply_chat_template(
        self,
        history: ChatHistory | Sequence[Mapping[str, Any]],
        add_generation_prompt: bool,
        chat_template: str = "",
        tools: Sequence[Mapping[str, Any]] | None = None,
        extra_context: Mapping[str, Any] | None = None,
    ) -> str:
        """A plain string cannot tell typed special tokens from the template's: give `generate` the messages instead."""
        history = history if isinstance(history, ChatHistory) else ChatHistory(history)
        rendered = self._chat.render(
            history.get_messages(),
            add_generation_prompt=add_generation_prompt,
            tools=history.get_tools() if tools is None else tools,
            extra_context=history.get_extra_context() if extra_context is None else extra_context,
            source=chat_template,
        )
        return unmarked(rendered)

    @property
    def chat_template(self) -> str:
        return self._chat.templates.get("default", "")

    @chat_template.setter
    def chat_template(self, source: str) -> None:
        self._chat.templates = {"default": source} if source else {}

    def set_chat_template(self, chat_template: str) -> None:
        self.chat_template = chat_template

    def get_original_chat_template(self) -> str:
        return self._chat.original_template

    def get_bos_token(self) -> str:
        return self._chat.special_tokens.get("bos_token", "")

    def get_eos_token(self) -> str:
        return self._chat.special_tokens.get("eos_token", "")

    def get_pad_token(self) -> str:
        return self._chat.special_tokens.get("pad_token", "")

    def get_bos_token_id(self) -> int:
        return self._chat.special_id("bos_token")

    def get_eos_token_id(self) -> int:
        return self._chat.special_id("eos_token")

    def get_pad_token_id(self) -> int:
        return self._chat.special_id("pad_token")

    def get_vocab(self) -> dict[bytes, int]:
        """The token ids, by each token's name in tokenizer.json."""
        return {token.encode(): index for token, index in self._chat.text.vocabulary().items()}

    def get_vocab_vector(self) -> list[str]:
        names = {index: token for token, index in self._chat.text.vocabulary().items()}
        return [names.get(index, "") for index in range(max(names) + 1)]

    def supports_paired_input(self) -> bool:
        return False
