"""The talker's prompt: two tracks side by side, one of text tokens and one of codes."""

from collections.abc import Sequence
from typing import NamedTuple

from ovgenai.errors import InputError, check_choice
from ovgenai.families.speech.languages import CODES, language_code
from ovgenai.settings import Settings

RATE = 24000
NONE = -1
"""A track's gap."""
_CONTROL_CODES = 1024
"""The number of the talker's last ids that are control codes, not audio."""
_CODES = ("pad", "bos", "eos_token", "think", "nothink", "think_bos", "think_eos")


class Tracks(NamedTuple):
    text: list[int]
    codes: list[int]
    voice_row: int | None
    """Where a speaker's vector is added."""
    later_text: list[int]
    """A text token for each frame that is fed back. The last goes on for ever."""


class Script:
    def __init__(self, config: Settings) -> None:
        talker = config.section("talker_config")
        kind = config.choice("tts_model_type", "base", "custom_voice", "voice_design")
        self.clones = kind == "base"
        self.designs = kind == "voice_design"
        self.takes_instructions = not self.clones and config.get("tts_model_size", str, "") != "0b6"
        self.groups = talker.count("num_code_groups", 32)
        size = talker.count("vocab_size", 3072)
        self._code = {name: talker.get(f"codec_{name}_id", int) for name in _CODES}
        self.end = self._code["eos_token"]
        self.suppressed_codes = [code for code in range(size - _CONTROL_CODES, size) if code != self.end]
        self._pad, self._bos, self._eos = (
            config.get(f"tts_{name}_token_id", int, 151671 + index) for index, name in enumerate(("pad", "bos", "eos"))
        )
        self._languages = talker.section("codec_language_id")
        self._speakers = talker.section("spk_id")
        self._dialects = talker.get("spk_is_dialect", dict, {})
        self.speakers = sorted(self._speakers.values)
        self.languages = {CODES[name]: name for name in self._languages.values if name in CODES}
        """The languages' names, by code."""

    def speaker(self, name: str | None) -> str | None:
        if name is None and not self.speakers:
            return None
        if not self.speakers:
            remedy = "Give a recording as the voice" if self.clones else "Describe the voice in an instruction"
            raise InputError(f"speaker is {name!r}, but this checkpoint has no named speakers. {remedy}.")
        name = name and name.strip().lower()
        check_choice("speaker", name, self.speakers)
        return name

    def language(self, given: str | None, speaker: str | None) -> int | None:
        """A language's code for the talker; None leaves the language to the text."""
        name = (given or "auto").strip().lower()
        if name != "auto" and name not in self._languages:
            name = self.languages[language_code(given, self.languages)]
        if name in ("auto", "chinese"):
            name = self._dialects.get(speaker) or name
        return None if name == "auto" else self._languages.get(name, int)

    def tracks(
        self,
        opening: Sequence[int],
        text: Sequence[int],
        language: int | None,
        speaker: str | None,
        *,
        has_vector: bool,
        all_at_once: bool,
    ) -> Tracks:
        """Lays out the talker's prompt.

        `opening` is any instruction, and the role. Unless `all_at_once`, the text comes one token a frame.
        """
        code = self._code
        thought = [code["think"], code["think_bos"], language] if language else [code["nothink"], code["think_bos"]]
        thought.append(code["think_eos"])
        voice = [self._speakers.get(speaker, int)] if speaker else [NONE] * has_vector
        words = [*opening, *[self._pad] * len(thought + voice), self._bos]
        codes = [*[NONE] * len(opening), *thought, *voice, code["pad"]]
        row = len(codes) - 2 if has_vector else None
        if all_at_once:
            codes += [*[code["pad"]] * (len(text) + 1), code["bos"]]
            return Tracks([*words, *text, self._eos, self._pad], codes, row, [self._pad])
        return Tracks([*words, text[0]], [*codes, code["bos"]], row, [*text[1:], self._eos, self._pad])
