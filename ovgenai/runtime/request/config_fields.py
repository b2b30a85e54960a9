"""How a config's field states its range and the tasks that use it."""

import math
from collections.abc import Callable, Collection
from dataclasses import MISSING, dataclass, field
from functools import partial
from numbers import Real
from typing import Any, TypeAlias

from ovgenai.errors import InputError, check_choice, check_count

Check: TypeAlias = Callable[[str, Any], None]
"""Takes an option's name and its value, and raises InputError."""


@dataclass(frozen=True)
class FieldSpec:
    check: Check | None
    tasks: Collection[str] | None
    """The tasks that use the field; None is all. The others warn of it."""
    refused_by: Collection[str]
    """The tasks that raise instead of warning."""


def option(
    default: Any, check: Check | None = None, tasks: Collection[str] | None = None, refused_by: Collection[str] = ()
) -> Any:
    """A field. A type as its `default` makes an empty one; where that is None, None needs no check."""
    metadata = {"spec": FieldSpec(or_none(check) if check and default is None else check, tasks, refused_by)}
    if isinstance(default, type):
        return field(default_factory=default, metadata=metadata)
    return field(default=default, metadata=metadata)


def field_specs(config: type) -> dict[str, FieldSpec]:
    """A subclass that only changes a default keeps the field's spec."""
    declared = (each for base in config.__mro__[::-1] for each in getattr(base, "__dataclass_fields__", {}).values())
    return {each.name: each.metadata["spec"] for each in declared if each.metadata}


def default_of(config: Any, name: str) -> Any:
    declared = config.__dataclass_fields__[name]
    return declared.default if declared.default_factory is MISSING else declared.default_factory()


def one_of(*choices: object) -> Check:
    return partial(check_choice, choices=choices)


FLAG = one_of(True, False)


def number(low: float, high: float = math.inf, *, low_excluded: bool = False) -> Check:
    def check(name: str, value: Any) -> None:
        given = float(value) if isinstance(value, Real) else math.nan
        if not low <= given <= high or given == math.inf or (low_excluded and given == low):
            lower = "above" if low_excluded else "of at least"
            upper = f" and at most {high}" * (high < math.inf)
            raise InputError(f"{name} is {value!r}; use a number {lower} {low}{upper}.")

    return check


def count(least: int = 1, most: float = math.inf) -> Check:
    def check(name: str, value: Any) -> None:
        check_count(name, value, least)
        if value > most:
            raise InputError(f"{name} is {value!r}; use a whole number of at least {least} and at most {most}.")

    return check


def instance(kind: Any, wanted: str) -> Check:
    def check(name: str, value: Any) -> None:
        if not isinstance(value, kind):
            raise InputError(f"{name} is {value!r:.80}; use {wanted}.")

    return check


TEXT = instance(str, "a string")
SET = instance(set | frozenset | list | tuple, "a set")


def or_none(check: Check) -> Check:
    return lambda name, value: None if value is None else check(name, value)
