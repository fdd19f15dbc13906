"""The settings that a careful user of NCCL's socket transport would try."""

import argparse
import re
from collections.abc import Sequence
from dataclasses import dataclass

from support.rigs.contest import Contenders, size_name

_SHIFTS = {"": 0, "K": 10, "M": 20}


def parse_size(text: str) -> int:
    match = re.fullmatch(r"([1-9]\d*)([KM]?)", text)
    if not match:
        raise argparse.ArgumentTypeError(f"{text!r} is no size; write it as 8, 512K or 256M")
    return int(match[1]) << _SHIFTS[match[2]]


@dataclass(frozen=True)
class Tuning:
    threads: int
    sockets: int  # for each thread
    chunk: int = 512 << 10

    @staticmethod
    def parse(text: str) -> "Tuning":
        match = re.fullmatch(r"(\d+),([1-9]\d*),(\w+)", text)
        if not match:
            raise argparse.ArgumentTypeError(f"{text!r} is not THREADS,SOCKETS,CHUNK, as in 4,1,512K")
        return Tuning(int(match[1]), int(match[2]), parse_size(match[3]))


def contenders(tunings: Sequence[Tuning]) -> Contenders:
    return {
        f"{one.threads},{one.sockets},{size_name(one.chunk)}": (
            f"NCCL_SOCKET_NTHREADS={one.threads}",
            f"NCCL_NSOCKS_PERTHREAD={one.sockets}",
            f"NCCL_P2P_NET_CHUNKSIZE={one.chunk}",
        )
        for one in tunings
    }
