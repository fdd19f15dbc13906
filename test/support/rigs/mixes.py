"""A case that draws random mixes of rails, the same in every run."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace

from support.rigs.rates import Mix
from support.rigs.session import Case, median_and_worst_share
from support.rigs.table import Cell, Side

MIXES = 20


def _summarise(cells: Sequence[Cell]) -> Cell:
    details = [cell.note for cell in sorted(cells, key=lambda cell: cell.value or 0)]
    return replace(median_and_worst_share(cells), note="of the rails' sum", details=details)


def case(name: str, most_megabits: int, share_of_rails: Callable[[Mix, Side], Cell]) -> Case:
    seeds = itertools.count(1)

    def measure(side: Side) -> Cell:
        mix = Mix.draw(next(seeds), most_megabits)
        cell = share_of_rails(mix, side)
        return Cell(cell.text, cell.value, note=f"{mix.name}: {cell.value:.1%}; {cell.note}")

    return Case(name, measure, ("braid",), repeats=MIXES, summarise=_summarise, by_default=False)
