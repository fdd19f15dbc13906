"""libbraid.so, as braid/braid.h declares it."""

import ctypes
import functools
import weakref
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path

_BYTES = 1  # ncclUint8
_FILE = "libbraid.so"


class BraidError(RuntimeError):
    """A call of Braid's failed. The text gives the cause and the fix."""


@functools.cache
def _library() -> ctypes.CDLL:
    # This installation's own, wherever its prefix is, and otherwise the one that the loader finds.
    places = (
        folder / middle / "braid" / _FILE
        for folder in Path(__file__).resolve().parents
        for middle in ("libexec", "lib", "lib64")
    )
    try:
        library = ctypes.CDLL(next((str(place) for place in places if place.is_file()), _FILE))
    except OSError as error:
        raise BraidError(f"cannot load {error}; install Braid again, or start the job with braid run") from None
    pointer, size, number = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    library.braidGetLastError.restype = ctypes.c_char_p
    library.braidCommCreate.argtypes = [pointer, pointer]
    library.braidCommDestroy.argtypes = [pointer]
    library.braidAllToAll.argtypes = [pointer, pointer, size, number, pointer, pointer]
    library.braidAllToAllV.argtypes = [*[pointer] * 6, size, number, pointer, pointer]
    return library


def _check(result: int) -> None:
    if result != 0:
        raise BraidError(_library().braidGetLastError().decode(errors="replace"))


def _counts_and_offsets(sizes: Sequence[int]) -> list["ctypes.Array[ctypes.c_size_t]"]:
    array = ctypes.c_size_t * len(sizes)
    return [array(*sizes), array(*accumulate(sizes[:-1], initial=0))]


class Communicator:
    """A braidComm_t. Buffers and streams are addresses, and sizes are in bytes."""

    def __init__(self, nccl: int) -> None:
        self.nccl = nccl
        self._handle = ctypes.c_void_p()
        _check(_library().braidCommCreate(ctypes.byref(self._handle), nccl))
        # At exit, CUDA may be gone, or a kernel may never end.
        weakref.finalize(self, _library().braidCommDestroy, self._handle).atexit = False

    def all_to_all(self, source: int, target: int, each: int, stream: int) -> None:
        _check(_library().braidAllToAll(source, target, each, _BYTES, self._handle, stream))

    def all_to_all_v(
        self, source: int, sent: Sequence[int], target: int, received: Sequence[int], largest: int, stream: int
    ) -> None:
        sides = (source, *_counts_and_offsets(sent), target, *_counts_and_offsets(received))
        _check(_library().braidAllToAllV(*sides, largest, _BYTES, self._handle, stream))
