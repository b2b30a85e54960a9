"""Which of a file's sound tracks are heard: parts of one recording are mixed, and of alternatives one is taken.

The default mark alone cannot tell the two apart, since muxers put it on the first track, or on all, unasked.
"""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ovgenai.errors import InputError

_MOST_MIXED = 64
_QUIET = 0.1
"""A track is quiet below this share of its loud moments' RMS level."""
_SILENT = 1e-3
"""A track is silent below this RMS level."""
_SHARED = 0.25
"""Tracks take turns if less than this share of their sound comes at the same time."""
_CHOOSE = "To choose one, use track=N (--track N)."


@dataclass(frozen=True)
class Track:
    number: int
    """The track's number among the file's sound tracks, from 1."""
    language: str | None
    is_default: bool
    is_extra: bool
    """Whether the track is marked as a commentary, a description, a dub or the like."""
    is_decodable: bool

    def __str__(self) -> str:
        return f"{self.number} ({self.language})" if self.language else str(self.number)


def choose_tracks(
    name: str, tracks: Sequence[Track], wanted: int | None, levels: Callable[[Track], np.ndarray]
) -> list[Track]:
    """Chooses the tracks to hear, and warns where it had to decide.

    `levels` gives a track's RMS level at even steps from the file's start.
    """
    if wanted is not None:
        check_track(name, wanted, len(tracks))
        tracks = [tracks[wanted - 1]]
    usable = [track for track in tracks if track.is_decodable]
    if not usable:
        raise InputError(f"{name} uses a codec that cannot be decoded here. Convert it to WAV.")
    if len(usable) > _MOST_MIXED:
        raise InputError(f"{name} has {len(usable)} sound tracks, but the limit is {_MOST_MIXED}. {_CHOOSE}")
    chosen = _without_alternatives(usable, levels)
    if len(tracks) > 1:
        alternatives = [track for track in usable if track not in chosen]
        undecodable = [track for track in tracks if not track.is_decodable]
        notes = [f"Tracks {_listed(chosen)} are mixed." if len(chosen) > 1 else f"Track {chosen[0]} is used."]
        if alternatives:
            notes.append(f"Left out as alternatives: {_listed(alternatives)}.")
        if undecodable:
            notes.append(f"Left out for a codec that cannot be decoded here: {_listed(undecodable)}.")
        warnings.warn(f"{name} has {len(tracks)} sound tracks. {' '.join(notes)} {_CHOOSE}", stacklevel=1)
    return chosen


def check_track(name: str, wanted: int, count: int) -> None:
    if not 1 <= wanted <= count:
        has = "one sound track. Leave it out" if count == 1 else f"{count} sound tracks. Use 1 to {count}"
        raise InputError(f"track is {wanted}, but {name} has {has}.")


def _without_alternatives(tracks: list[Track], levels: Callable[[Track], np.ndarray]) -> list[Track]:
    """The main track, and those that belong with it."""
    main = min(tracks, key=lambda track: (not track.is_default, track.is_extra))
    is_picked = main.is_default and not tracks[0].is_default  # which no muxer does by itself

    def is_alternative(track: Track) -> bool:
        if track.is_extra != main.is_extra:
            return True
        is_translated = bool(track.language and main.language) and track.language != main.language
        is_passed_over = is_picked and not track.is_default
        return (is_translated or is_passed_over) and not _take_turns(levels(main), levels(track))

    return [track for track in tracks if track is main or not is_alternative(track)]


def _take_turns(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two tracks sound at different times, as the sides of a call do and a film's dubs do not."""
    moments = [set(np.flatnonzero(_is_sounding(levels))) for levels in (first, second)]
    return len(moments[0] & moments[1]) <= _SHARED * min(map(len, moments))


def _is_sounding(levels: np.ndarray) -> np.ndarray:
    heard = levels[levels > _SILENT]
    return levels > max(_SILENT, _QUIET * np.percentile(heard, 95) if len(heard) else 0)


def _listed(tracks: Sequence[Track]) -> str:
    return ", ".join(map(str, tracks))
