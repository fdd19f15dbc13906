"""libbraid.so, as braid/braid.h declares it."""

import ctypes
import functools
from pathlib import Path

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
    library.braidGetLastError.restype = ctypes.c_char_p
    return library


def set_routing(on: bool) -> None:
    if _library().braidSetRouting(int(on)) != 0:
        raise BraidError(_library().braidGetLastError().decode(errors="replace"))
