"""Prefix caching: longest-prefix lookup and eviction."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ovgenai.runtime.engine.prefix_cache import PrefixCache

keys = st.lists(st.integers(0, 2), min_size=1, max_size=6)


@given(st.lists(st.tuples(st.booleans(), keys), max_size=8), keys)
def test_the_longest_prefix_of_the_same_context_is_taken_and_no_slot_is_lost(entries, wanted):
    index, held = PrefixCache(3), []
    for slot, (context, new) in enumerate(entries):
        before = [*held, slot]
        held = [*(old for old in held if entries[old] != (context, new[: len(entries[old][1])])), slot][-3:]
        assert sorted(index.put(context, np.array(new), slot)) == sorted(set(before) - set(held))

    def shared(slot):
        context, old = entries[slot]
        return context * max(n for n in range(min(len(old), len(wanted)) + 1) if old[:n] == wanted[:n])

    found = index.find(True, np.array(wanted))
    taken = list(iter(lambda: index.take(True, np.array(wanted)), None))
    assert [length for _, length in taken] == sorted(filter(None, map(shared, held)))[::-1]
    assert all(shared(slot) == length for slot, length in taken)
    assert [found[1] if found else 0] == [max(map(shared, held), default=0)]


def test_a_long_entry_is_not_taken_for_a_short_prefix():
    index = PrefixCache(3)
    index.put(None, np.arange(1000), "long")
    assert index.take(None, np.arange(20)) is None
    assert index.take(None, np.arange(500)) == ("long", 500)
