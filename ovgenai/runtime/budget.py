"""Shares a request's visual tokens between its pictures, before anything is decoded."""

import warnings
from collections.abc import Sequence

from ovgenai.errors import InputError
from ovgenai.families.base import Plan, VisionFamily
from ovgenai.media.images import Picture

AUTO_BUDGET = 4096
"""The visual tokens that a request gets at `detail="auto"` unless `max_visual_tokens` says otherwise."""


def plan_pictures(
    family: VisionFamily, pictures: Sequence[Picture], detail: str, limit: int | None, spent: int = 0
) -> list[Plan]:
    """Each picture gets an equal share at most, and what a small one leaves goes to the larger ones.

    `spent` counts the tokens of pictures that are already encoded.
    """

    def plan(picture: Picture, share: int | None) -> Plan:
        try:
            return family.plan(picture.size, detail, share)
        except InputError as error:
            raise InputError(f"Cannot use {picture.name}: {error}") from None

    plans = [plan(picture, None) for picture in pictures]
    budget = AUTO_BUDGET if limit is None and detail == "auto" else limit
    wanted = spent + _total(plans)
    if budget is None or wanted <= budget:
        return plans
    left = budget - spent
    for done, index in enumerate(sorted(range(len(plans)), key=lambda index: plans[index].tokens)):
        plans[index] = plan(pictures[index], left // (len(plans) - done))
        left -= plans[index].tokens
    if limit is not None and left < 0:
        raise InputError(f"max_visual_tokens is {limit}, but these pictures need at least {limit - left}. Raise it.")
    if limit is None and budget - left < wanted:
        warnings.warn(
            f"The pictures were shrunk from {wanted} to {budget - left} visual tokens for the budget of {budget}. "
            'Set max_visual_tokens (--max-visual-tokens) or detail="reference" to change that.',
            stacklevel=2,
        )
    return plans


def _total(plans: Sequence[Plan]) -> int:
    return sum(plan.tokens for plan in plans)
