"""A GGUF file's vocabulary as tokenizer.json, with its special tokens and chat template."""

from typing import Any

from gguf import TokenType
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from ovgenai.settings import Settings

_KEY = "tokenizer.ggml."
_ENDINGS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"


def _words(letter: str, digits: str) -> str:
    return rf"{_ENDINGS}|[^\r\n\p{{L}}\p{{N}}]?[{letter}]+|\p{{N}}{digits}| ?[^\s{letter}\p{{N}}]+[\r\n]*|{_SPACES}"


def _cased_words(ending: str, digits: str) -> str:
    words = "|".join(rf"[^\r\n\p{{L}}\p{{N}}]?{_UPPER}{a}{_LOWER}{b}{ending}" for a, b in ("*+", "+*"))
    return rf"{words}|\p{{N}}{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}"


_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_LLAMA3 = ("llama3", "llama-v3", "llama-bpe", "lfm2", "falcon3")
SPLITS = {
    **dict.fromkeys((*_LLAMA3, "dbrx", "smaug-bpe"), (_words(r"\p{L}", "{1,3}"),)),
    **dict.fromkeys(("qwen2", "deepseek-r1-qwen"), (_words(r"\p{L}", ""),)),
    **dict.fromkeys(("smollm", "refact", "starcoder"), (r"\p{N}", _GPT2)),
    **dict.fromkeys(("tekken", "pixtral"), (_cased_words("", ""),)),
    **{"qwen35": (_words(r"\p{L}\p{M}", ""),), "gpt-4o": (_cased_words(f"{_ENDINGS}?", "{1,3}"),), "gpt-2": (_GPT2,)},
}
"""How text is cut into words. A file has only the name of its rule."""
_WHOLE_WORDS_FIRST = (*_LLAMA3, "tekken", "pixtral")
_ENDS_OF_TURNS = {
    *("<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|end|>", "<end_of_turn>", "<turn|>"),
    *("<|endoftext|>", "<|end_of_text|>", "<eos>", "<|tool_response>"),
}
"""A file states one end token, which is often not the one that ends a chat's turn."""
_SAMPLING = {"temperature": "temp", "repetition_penalty": "penalty_repeat"}
_SAMPLING |= {name: name for name in ("top_k", "top_p", "min_p")}


def read_tokenizer(settings: Settings) -> Tokenizer:
    tokens, kinds = _tokens(settings)
    vocabulary = {token: index for index, token in enumerate(tokens)}
    is_bytes = settings.choice(f"{_KEY}model", "gpt2", "llama", "gemma4") == "gpt2"
    tokenizer = (_byte_level if is_bytes else _sentencepiece)(settings, vocabulary)
    eats_spaces = settings.get("general.architecture", str) == "phi3"
    for special, wanted in ((True, (TokenType.CONTROL, TokenType.UNKNOWN)), (False, (TokenType.USER_DEFINED,))):
        added = [token for token, kind in zip(tokens, kinds, strict=True) if kind in wanted]
        strips = [eats_spaces and token.startswith("<|") and token != "<|endoftext|>" for token in added]
        pairs = zip(added, strips, strict=True)
        tokenizer.add_tokens(
            [AddedToken(token, special=special, normalized=False, rstrip=eats) for token, eats in pairs]
        )
    adds_start = not is_bytes or settings.values.get(f"{_KEY}pre") in _WHOLE_WORDS_FIRST
    if settings.get(f"{_KEY}add_bos_token", bool, adds_start) and (start := _named(settings, "bos")):
        tokenizer.post_processor = processors.TemplateProcessing(
            single=[start, "$A"], pair=[start, "$A", start, "$B"], special_tokens=[(start, vocabulary[start])]
        )
    return tokenizer


def tokenizer_config(settings: Settings) -> dict[str, Any]:
    named = {"bos_token": "bos", "eos_token": "eos", "pad_token": "padding", "unk_token": "unknown"}
    config = {name: token for name, key in named.items() if (token := _named(settings, key))}
    template = settings.values.get("tokenizer.chat_template")
    return config | {"tokenizer_class": "PreTrainedTokenizerFast"} | ({"chat_template": template} if template else {})


def generation_config(settings: Settings) -> dict[str, Any]:
    tokens, kinds = _tokens(settings)
    stated = [settings.get(key, int) for end in ("eos", "eot", "eom") if (key := f"{_KEY}{end}_token_id") in settings]
    known = [at for at, token in enumerate(tokens) if token in _ENDS_OF_TURNS and kinds[at] != TokenType.NORMAL]
    keys = {ours: f"general.sampling.{theirs}" for ours, theirs in _SAMPLING.items()}
    sampling = {
        name: round(settings.get(key, int if name == "top_k" else float), 6)
        for name, key in keys.items()
        if key in settings
    }
    if sampling.keys() - {"repetition_penalty"}:
        sampling["do_sample"] = sampling.get("temperature", 1) > 0
    return {"eos_token_id": list(dict.fromkeys(stated + known))} | sampling


def _tokens(settings: Settings) -> tuple[list[str], list[int]]:
    tokens = settings.get(f"{_KEY}tokens", list)
    kinds = settings.get(f"{_KEY}token_type", list, [TokenType.NORMAL] * len(tokens))
    if len(kinds) != len(tokens):
        raise settings.error(f"{_KEY}token_type", f"has {len(kinds)} entries for {len(tokens)} tokens")
    return tokens, kinds


def _named(settings: Settings, name: str) -> str | None:
    index = settings.get(f"{_KEY}{name}_token_id", int, -1)
    tokens = settings.get(f"{_KEY}tokens", list)
    return tokens[index] if 0 <= index < len(tokens) else None


def _merges(settings: Settings) -> list[tuple[str, str]]:
    return [merge.partition(" ")[::2] for merge in settings.get(f"{_KEY}merges", list)]


def _byte_level(settings: Settings, vocabulary: dict[str, int]) -> Tokenizer:
    rule = settings.with_defaults({f"{_KEY}pre": "default"}).choice(f"{_KEY}pre", *SPLITS)
    tokenizer = Tokenizer(models.BPE(vocabulary, _merges(settings), ignore_merges=rule in _WHOLE_WORDS_FIRST))
    if settings.get(f"{_KEY}normalizer.nfc", bool, "qwen" in rule):
        tokenizer.normalizer = normalizers.NFC()
    splits = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in SPLITS[rule]]
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*splits, to_bytes])
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def _sentencepiece(settings: Settings, vocabulary: dict[str, int]) -> Tokenizer:
    """A SentencePiece vocabulary as a tokenizer.

    Where the file has only scores, any two pieces that make a third are merged, the best such piece first.
    """
    if f"{_KEY}merges" in settings:
        merges = _merges(settings)
    else:
        scores = dict(zip(settings.get(f"{_KEY}tokens", list), settings.get(f"{_KEY}scores", list), strict=False))
        best_first = sorted(scores, key=lambda piece: -scores[piece])
        halves = ((piece[:cut], piece[cut:]) for piece in best_first for cut in range(1, len(piece)))
        merges = [(left, right) for left, right in halves if left in vocabulary and right in vocabulary]
    model = models.BPE(vocabulary, merges, unk_token=_named(settings, "unknown"), fuse_unk=True, byte_fallback=True)
    tokenizer = Tokenizer(model)
    has_prefix = settings.get(f"{_KEY}add_space_prefix", bool, True)
    marking = [normalizers.Prepend("▁")] * has_prefix + [normalizers.Replace(" ", "▁")]
    unmarking = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.normalizer = normalizers.Sequence(marking)
    tokenizer.decoder = decoders.Sequence(unmarking + [decoders.Strip(" ", left=1)] * has_prefix)
    return tokenizer
