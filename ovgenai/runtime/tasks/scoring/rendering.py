"""JSON values as the text that CLM and KEV were trained on."""

from typing import Any


def clm_text(value: Any, depth: int = 0) -> str:
    pad = "  " * depth
    if isinstance(value, dict):
        return ("\n" if depth else "\n\n").join(_clm_entry(f"{pad}{key}:", item, depth) for key, item in value.items())
    if isinstance(value, list):
        return "\n".join(_clm_entry(f"{pad}-", item, depth) for item in value)
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def _clm_entry(label: str, value: Any, depth: int) -> str:
    is_nested = isinstance(value, dict | list) and value
    return f"{label}\n{clm_text(value, depth + 1)}" if is_nested else f"{label} {clm_text(value)}"


def kev_text(value: Any, depth: int = 0) -> str:
    pad = "  " * depth
    if isinstance(value, dict):
        return "\n".join(
            f"{pad}{key}:\n{kev_text(item, depth + 1)}"
            if isinstance(item, dict | list)
            else f"{pad}{key}: {kev_text(item)}"
            for key, item in value.items()
        )
    if isinstance(value, list):
        items = (item if isinstance(item, str) else kev_text(item, depth + 1).lstrip() for item in value)
        return "\n".join(f"{pad}- {item}" for item in items)
    return "" if value is None else str(value)
