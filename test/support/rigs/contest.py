"""Braid against one or more settings of stock NCCL, on several figures of which less is better."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from support.rigs.session import Case, Skipped
from support.rigs.table import Cell, Side

BRAID, DEFAULT = "braid", "default"

Figures = Mapping[str, float]  # of one run, by name
Contenders = Mapping[str, Sequence[str]]  # settings of stock by name, each a list of NAME=VALUE


@dataclass(frozen=True)
class Spread:
    values: Sequence[float]

    @property
    def median(self) -> float:
        return statistics.median(self.values)

    def above(self, other: "Spread") -> bool:
        """Beyond the noise: even our least run is above the other's greatest."""
        return min(self.values) > max(other.values)

    def __str__(self) -> str:
        ends = f"({brief(min(self.values))}-{brief(max(self.values))})" if len(self.values) > 1 else ""
        return brief(self.median) + ends


def brief(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def size_name(size: int) -> str:
    return next(f"{size >> bits}{unit}" for bits, unit in ((20, "M"), (10, "K"), (0, "B")) if size % (1 << bits) == 0)


def target(met: bool) -> str:
    return "met" if met else "MISSED"


class Results:
    def __init__(self) -> None:
        self.runs: dict[str, list[Figures]] = defaultdict(list)

    @property
    def figures(self) -> list[str]:
        return list(next(iter(self.runs.values()))[0])

    @property
    def stock(self) -> list[str]:
        return [name for name in self.runs if name != BRAID]

    @property
    def tuned(self) -> list[str]:
        return [name for name in self.stock if name != DEFAULT]

    @property
    def complete(self) -> bool:
        return BRAID in self.runs and bool(self.stock)

    def of(self, contender: str, figure: str) -> Spread:
        return Spread([run[figure] for run in self.runs[contender]])

    def best(self, contenders: Sequence[str], figure: str) -> str:
        return min(contenders, key=lambda name: self.of(name, figure).median)

    def ratio(self, figure: str, rivals: Sequence[str]) -> float:
        """Braid's median over that of the best of the rivals."""
        return self.of(BRAID, figure).median / self.of(self.best(rivals, figure), figure).median

    def slower(self) -> list[str]:
        """Where Braid is behind stock's best setting, beyond the noise."""
        return [f for f in self.figures if self.of(BRAID, f).above(self.of(self.best(self.stock, f), f))]

    def verdict(self) -> list[str]:
        if not self.complete:
            return []
        ratios = {figure: self.ratio(figure, self.stock) for figure in self.figures}
        worst = max(ratios, key=ratios.__getitem__)
        slower = ", ".join(f"{figure} {ratios[figure]:.2f}x" for figure in self.slower()) or "none"
        how = "beyond the noise" if len(self.runs[BRAID]) > 1 else "in this one run"
        return [f"time over stock's best: at worst {ratios[worst]:.2f}x, at {worst}; slower {how}: {slower}"]

    def curves(self, unit: str) -> list[str]:
        """A line for each contender's medians. results.json has every run."""
        lines = [f"{unit} at {' '.join(self.figures)}"]
        for name in self.runs:
            lines.append(f"{name}: {' '.join(brief(self.of(name, figure).median) for figure in self.figures)}")
        return lines

    def spreads(self, unit: str) -> list[str]:
        return [f"{name}, {unit}: " + ", ".join(f"{f} {self.of(name, f)}" for f in self.figures) for name in self.runs]


@dataclass(frozen=True)
class Contest:
    """In each repeat every setting of stock runs once, and then Braid."""

    run: Callable[[Side, Sequence[str]], Figures]  # given the settings
    contenders: Contenders
    headline: str  # the figure for the table's row, or else the last
    unit: str
    describe: Callable[[Results], list[str]] | None = None  # replaces the lines under the row

    def _details(self, results: Results) -> list[str]:
        if self.describe:
            return self.describe(results)
        return results.spreads(self.unit) + results.verdict()

    def case(self, name: str, repeats: int, *, by_default: bool = False) -> Case:
        results = Results()
        measured: set[Side] = set()

        def measure(side: Side) -> Cell:
            settings = self.contenders if side == "stock" else {BRAID: ()}
            try:
                turn = {who: self.run(side, variables) for who, variables in settings.items()}
            except Skipped:
                if side not in measured:
                    raise
                turn = {}  # out of time, which should not cost the earlier repeats
            for who, figures in turn.items():
                results.runs[who].append(figures)
            measured.add(side)
            return Cell("", data={"runs": {who: results.runs[who] for who in settings}})

        def summarise(cells: Sequence[Cell]) -> Cell:
            runs = cells[-1].data["runs"]
            assert isinstance(runs, dict)
            figure = self.headline if self.headline in results.figures else results.figures[-1]
            best = results.best(list(runs), figure)
            spread = results.of(best, figure)
            note = f"{figure}, {len(spread.values)} runs"
            # The last side to run has the details.
            details = self._details(results) if BRAID in runs or BRAID not in results.runs else []
            return Cell(f"{spread} {self.unit}", spread.median, note=note, data=cells[-1].data, details=details)

        return Case(name, measure, repeats=repeats, summarise=summarise, by_default=by_default)
