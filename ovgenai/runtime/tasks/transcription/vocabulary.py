"""Whisper's special tokens, and the prompts that are made of them."""

import re
from collections.abc import Sequence

from ovgenai.errors import InputError, ModelError
from ovgenai.families.speech.languages import NAMES, language_code
from ovgenai.runtime.tasks.transcription.config import WhisperGenerationConfig
from ovgenai.runtime.text.text_tokenizer import TextTokenizer


class Vocabulary:
    """Text comes first, then `end` and the other special tokens, and from `first_time` on the timestamps."""

    def __init__(self, tokenizer: TextTokenizer, context: int) -> None:
        self._tokenizer, self._longest_prompt = tokenizer, context // 2 - 1
        self.end, self.start = self._control("endoftext"), self._control("startoftranscript")
        self.no_timestamps = self._control("notimestamps")
        self.no_speech, self.first_time = self.no_timestamps - 1, self.no_timestamps + 1
        ids = {code: tokenizer.token_id(f"<|{code}|>") for code in NAMES}
        self.languages = {code: index for code, index in ids.items() if index is not None}

    def _control(self, name: str) -> int:
        if (index := self._tokenizer.token_id(f"<|{name}|>")) is None:
            raise ModelError(f"{self._tokenizer.path} has no token <|{name}|>. Copy it from a Whisper checkpoint.")
        return index

    def decode(self, ids: Sequence[int], *, skip_special_tokens: bool = True) -> str:
        return self._tokenizer.decode([index for index in ids if index < self.end])

    def encode(self, option: str, text: str | None) -> list[int]:
        """Timestamps are ordinary added tokens, so typed ones are taken apart where the tokenizer splits anyway."""
        pieces = re.split(r"(?<=<\|)", f" {text.strip()}") if text and text.strip() else []
        ids = [int(index) for piece in pieces for index in self._tokenizer.encode(piece, add_special_tokens=False)]
        if len(ids) > self._longest_prompt:
            raise InputError(f"{option} has {len(ids)} tokens, but Whisper takes {self._longest_prompt}. Shorten it.")
        return ids

    def language(self, config: WhisperGenerationConfig) -> str | None:
        """None where it is to be detected."""
        if not config.is_multilingual and config.task == "translate":
            raise InputError("This Whisper model knows only English, so it cannot translate. Use a multilingual one.")
        known = self.languages if config.is_multilingual else ["en"]
        if config.language not in (None, "", "auto"):
            return language_code(config.language, known)
        return None if config.is_multilingual else "en"

    def opening(self, hotwords: list[int], earlier: list[int]) -> list[int]:
        """A prompt up to its start token. As much of the end of `earlier` as fits follows the hotwords."""
        tokens = hotwords + earlier[max(0, len(hotwords) + len(earlier) - self._longest_prompt) :]
        return [*([self._control("startofprev"), *tokens] if tokens else []), self.start]

    def instructions(self, config: WhisperGenerationConfig, language: str, *, is_timed: bool) -> list[int]:
        """The rest of a prompt."""
        task = [self.languages[language], self._control(config.task or "transcribe")] if config.is_multilingual else []
        return task + ([] if is_timed else [self.no_timestamps])
