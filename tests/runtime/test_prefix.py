import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ovgenai.runtime.prefix import PrefixIndex

keys = st.lists(st.integers(0, 2), max_size=6)


@given(st.lists(st.tuples(st.booleans(), keys), max_size=8), keys)
def test_the_longest_prefix_of_the_same_context_is_taken_and_no_slot_is_lost(entries, wanted):
    index = PrefixIndex(3)
    evicted = [old for slot, (context, held) in enumerate(entries) for old in index.put(context, np.array(held), slot)]
    assert evicted == list(range(len(entries) - 3))

    def shared(slot):
        context, held = entries[slot]
        return context * max(n for n in range(min(len(held), len(wanted)) + 1) if held[:n] == wanted[:n])

    taken = list(iter(lambda: index.take(True, np.array(wanted)), None))
    assert [length for _, length in taken] == sorted(filter(None, map(shared, range(len(evicted), len(entries)))))[::-1]
    assert all(shared(slot) == length for slot, length in taken)


def test_a_long_conversation_is_not_given_up_for_a_short_start():
    index = PrefixIndex(3)
    index.put(None, np.arange(1000), "long")
    assert index.take(None, np.arange(20)) is None
    assert index.take(None, np.arange(500)) == ("long", 500)
