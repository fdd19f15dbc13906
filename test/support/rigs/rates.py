"""Rail rates, written as tc and the simulated libibverbs take them."""

import argparse
import random
import re
from dataclasses import dataclass

_RATE = re.compile(r"(\d+(?:\.\d+)?)([kmg])bit")
_SCALE = {"k": 1e3, "m": 1e6, "g": 1e9}


def bits_per_second(rate: str) -> float:
    match = _RATE.fullmatch(rate)
    if not match or float(match[1]) == 0:
        raise argparse.ArgumentTypeError(f"{rate!r} is no rate; write it as 4gbit or 250mbit")
    return float(match[1]) * _SCALE[match[2]]


@dataclass(frozen=True)
class Mix:
    """The rails of one host."""

    rates: tuple[str, ...]

    @staticmethod
    def parse(text: str) -> "Mix":
        rates = tuple(re.split(r"[ ,]+", text.strip()))
        for rate in rates:
            bits_per_second(rate)
        return Mix(rates)

    @staticmethod
    def draw(seed: int, most_megabits: int) -> "Mix":
        """2 to 4 rails, of which the fastest has up to 20 times the slowest's rate."""
        rng = random.Random(seed)
        parts = [20 ** rng.random() for _ in range(rng.randint(2, 4))]
        total = most_megabits * rng.uniform(0.5, 1)
        return Mix(tuple(f"{int(total * part / sum(parts))}mbit" for part in parts))

    @property
    def name(self) -> str:
        return ",".join(rate.removesuffix("bit") for rate in self.rates)

    @property
    def bytes_per_second(self) -> float:
        return sum(map(bits_per_second, self.rates)) / 8
