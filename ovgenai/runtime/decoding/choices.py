"""Choice scoring: the probabilities of fixed answers, with one prefill of the prompt for all of them."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np

from ovgenai.errors import InputError
from ovgenai.runtime.text.text_tokenizer import TextTokenizer

Tokens: TypeAlias = tuple[int, ...]


class Choices:
    """A choice also counts with a capital and after a space, which is how chat models begin an answer."""

    def __init__(self, choices: Sequence[str], tokenizer: TextTokenizer) -> None:
        self._spellings: dict[str, list[Tokens]] = {}
        given = {choice.strip() for choice in choices}
        for choice in choices:
            text = choice.strip()
            forms = {text} | {text[0].upper() + text[1:]} - given
            encoded = tokenizer.encode_plain([space + form for form in forms for space in ("", " ")])
            self._spellings[choice] = sorted({tuple(ids.tolist()) for ids in encoded if len(ids)})
            if not self._spellings[choice]:
                raise InputError(f"The choice {choice!r} has no tokens in this model. Spell it another way.")
        self._all = {tokens for spellings in self._spellings.values() for tokens in spellings}
        self.longest = max(map(len, self._all))
        following: dict[Tokens, set[int]] = {}
        for tokens in self._all:
            for length, token in enumerate(tokens):
                following.setdefault(tokens[:length], set()).add(token)
        self.following = dict(sorted(following.items()))
        """The tokens that may follow each start. The order is depth first, so that each costs one decoder step."""

    def score(self, logprobs: Mapping[Tokens, float]) -> tuple[dict[str, float], Tokens]:
        """Probabilities that add up to 1, and the likeliest spelling of the likeliest choice.

        `logprobs` has each start of `following` with each of its tokens, and gives that token's log-probability.
        """
        weights = self._weights(logprobs)
        totals = np.array([np.logaddexp.reduce([weights[one] for one in each]) for each in self._spellings.values()])
        shares = dict(zip(self._spellings, np.exp(totals - np.logaddexp.reduce(totals)).tolist(), strict=True))
        return shares, max(self._spellings[max(shares, key=shares.__getitem__)], key=weights.__getitem__)

    def _weights(self, logprobs: Mapping[Tokens, float]) -> dict[Tokens, float]:
        """The log-probability that an answer begins with each spelling, and not with a longer one too."""
        begun: dict[Tokens, float] = {(): 0.0}
        for tokens in sorted(logprobs):
            begun[tokens] = begun[tokens[:-1]] + logprobs[tokens]
        left = dict.fromkeys(self._all, 1.0)
        for tokens in self._all:
            starts = (tokens[:length] for length in range(len(tokens) - 1, 0, -1))
            if shorter := next((start for start in starts if start in left), None):
                left[shorter] -= np.exp(begun[tokens] - begun[shorter])
        return {tokens: begun[tokens] + np.log(max(share, 1e-12)) for tokens, share in left.items()}
