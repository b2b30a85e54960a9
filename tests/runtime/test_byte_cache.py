"""The cache of arrays that is bounded in bytes: eviction and pinned entries."""

from collections import OrderedDict

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ovgenai.runtime.byte_cache import ByteCache


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 7)), max_size=40))
def test_the_byte_cache_is_a_bounded_lru(calls):
    cache, model = ByteCache(4000), OrderedDict()
    for is_put, number in calls:
        key, cost = bytes([number]), 256 + 600 * number
        if is_put:
            cache.put(key, np.zeros(600 * number, np.uint8))
            if cost <= 4000:
                model.setdefault(key, cost)
            while sum(model.values()) > 4000:
                model.popitem(last=False)
        else:
            assert (cache.get(key) is not None) == (key in model)
            if key in model:
                model.move_to_end(key)
        assert cache.size == sum(model.values())


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 300), st.integers(0, 50)), max_size=80), st.integers(0, 5))
def test_the_cache_keeps_its_bounds_and_its_pinned_entries(moves, entries):
    cache = ByteCache(3000, entries)
    cache.pin({b"pinned": np.ones(5000)})
    for key, size, cost in moves:
        if (found := cache.get(bytes([key]))) is None:
            cache.put(bytes([key]), np.full(size, key), cost)
        assert found is None or (found == key).all()
        assert 0 <= cache.size <= 3000
        assert cache.statistics()["entries"] <= entries
    assert (cache.get(b"pinned") is not None) == bool(entries)


def test_costly_entries_are_evicted_later_than_cheap_ones():
    cache = ByteCache(1 << 20, 2)
    cache.put(b"dear", np.ones(1), cost=50)
    for index in range(200):
        cache.put(bytes([index]), np.ones(1), cost=1)
        if index == 20:
            assert b"dear" in cache._entries
    assert cache.get(b"dear") is None
