"""Checks of the texts that are given to be scored."""

from typing import Any

from ovgenai.errors import InputError, check_count


def check_texts(texts: Any, name: str = "") -> list[str]:
    """Checks a list of texts. `name` is that of the only one."""
    if isinstance(texts, str | bytes) or not hasattr(texts, "__iter__"):
        raise InputError(f"texts is a {type(texts).__name__}; give a list of strings.")
    texts = list(texts)
    for index, text in enumerate(texts):
        if not isinstance(text, str):
            raise InputError(f"{name or f'texts[{index}]'} is a {type(text).__name__}; use a string.")
    return texts


def check_length(max_length: int | None, context: int, least: int = 8) -> None:
    if max_length is not None:
        check_count("max_length", max_length, least=least)
        if max_length > context:
            raise InputError(f"max_length is {max_length}, but the model has {context} positions. Lower it.")
