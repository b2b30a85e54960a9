"""Keeps a model's weights from counting twice in the process's resident memory.

OpenVINO maps a graph's .bin file, and a plugin copies the weights into its own layout while it compiles or first runs.
The pages that it read stay resident. The system can be told to let them go, and maps again any that is still needed.
"""

import ctypes
import mmap
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import openvino as ov

_LEAST_BYTES = 64 << 20
_EVERY_SECONDS = 0.1
_MEM_MAPPED = 0x40000


class MappedWeights:
    def __init__(self, nodes: Iterable[ov.Node]) -> None:
        constants = [node for node in nodes if node.get_type_name() == "Constant"]
        is_large = sum(node.get_byte_size() for node in constants) >= _LEAST_BYTES
        self._constant = max(constants, key=lambda node: node.get_byte_size()) if is_large else None
        """The graph's largest constant. While it lives, so does the mapping that holds it."""
        self._span: range | None = None
        if self._constant:
            find = _windows_mapping if sys.platform == "win32" else _file_mapping
            self._span = find(self._constant.data.ctypes.data)

    @contextmanager
    def releasing(self) -> Iterator[None]:
        """A context for work that copies the weights. They are released as it goes, to keep the peak low too."""
        if not self._span:
            yield
            return
        done = threading.Event()
        thread = threading.Thread(target=self._release_until, args=(done, self._span), name="ovgenai-pages")
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def _release_until(self, done: threading.Event, span: range) -> None:
        is_last = False
        while not is_last:
            is_last = done.wait(_EVERY_SECONDS)
            pages = ctypes.c_void_p(span.start), ctypes.c_size_t(len(span))
            if sys.platform == "win32":
                ctypes.windll.kernel32.VirtualUnlock(*pages)  # pages that were not locked leave the working set
            else:
                ctypes.CDLL(None).madvise(*pages, mmap.MADV_DONTNEED)


NOT_MAPPED = MappedWeights(())


def _file_mapping(address: int) -> range | None:
    """The read-only mapping of a file that has this address. Releasing any other memory would erase it."""
    with suppress(OSError):
        for line in Path("/proc/self/maps").read_bytes().splitlines() if sys.platform == "linux" else ():
            place, access, _, _, inode, *_ = line.split()
            span = range(*(int(end, 16) for end in place.split(b"-")))
            if address in span:
                return span if access.startswith(b"r--") and int(inode) else None
    return None


def _windows_mapping(address: int) -> range | None:
    """The view that has this address, by the fields of MEMORY_BASIC_INFORMATION. Releasing it erases nothing."""
    fields = (ctypes.c_size_t * 6)()
    if sys.platform == "win32":
        ctypes.windll.kernel32.VirtualQuery(ctypes.c_void_p(address), fields, ctypes.sizeof(fields))
    page, start, _, length, _, kind = fields
    return range(start, page + length) if kind & _MEM_MAPPED else None
