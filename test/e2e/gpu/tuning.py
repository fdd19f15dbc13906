"""The tuner's cases: `braid tune` makes profiles, checks them, and nccl-tests then runs with them."""

import json
import re
import statistics
import time
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from e2e.gpu import nccl_tests
from e2e.gpu.cluster import Cluster
from e2e.gpu.evidence import Evidence, Network
from support.rigs.session import Case, Failed, Session, Skipped
from support.rigs.table import Cell, Side

TCP = Network("braid", "tcp")
OPS = {"all_reduce": "allreduce", "all_gather": "allgather", "reduce_scatter": "reducescatter"}
SIZES = [1024 << step for step in range(17)]
BETWEEN = ("-b", "1.5K", "-e", "48M")  # none of which a calibration measures
# The ranks that run, the ranks that were calibrated, and the sizes.
CHECKS: dict[str, tuple[int, int, Sequence[str]]] = {
    "4": (4, 4, ()),
    "8": (8, 8, ()),
    "4-new-sizes": (4, 4, BETWEEN),
    "8-new-sizes": (8, 8, BETWEEN),
    "6-from-8-new-sizes": (6, 8, BETWEEN),
    "6-from-4-new-sizes": (6, 4, BETWEEN),
}
CHUNK = "NCCL_P2P_NET_CHUNKSIZE"
_CHOICE = re.compile(r"(\w+): (\d+) Bytes -> (Algo \w+ proto \w+ channel\S+)")


class TunerSuite:
    def __init__(self, session: Session, cluster: Cluster) -> None:
        self._session = session
        self._cluster = cluster
        self._profiles: dict[int, Path] = {}

    def cases(self) -> list[Case]:
        measures = {f"calibrate/{ranks}": partial(self._calibrate, ranks) for ranks in (4, 8)}
        measures |= {f"check/{name}": partial(self._check, *row) for name, row in CHECKS.items()}
        for ranks in (4, 8):
            measures |= {f"{program}/{ranks}": partial(self._gain, program, ranks) for program in OPS}
        measures |= {name: partial(getattr(self, f"_{name}")) for name in ("choices", "variables", "mismatch")}
        return [Case(f"tuner/{name}", measure, ("braid",), by_default=False) for name, measure in measures.items()]

    def _run(self, ranks: int, command: Sequence[str | Path], **settings: str) -> tuple[str, Evidence]:
        return self._cluster.run(TCP, ranks, ("max",), command, settings=settings)

    def _tune(self, ranks: int, *flags: str | Path) -> str:
        braid = self._session.options.build / "braid"
        return self._run(ranks, [braid, "tune", "--rendezvous", "10.77.0.1:29600", *flags], NCCL_DEBUG="WARN")[0]

    def _perf(self, program: str, ranks: int, flags: str, **settings: str) -> tuple[str, Evidence]:
        path = nccl_tests.find(self._session.options.nccl_tests, program)
        return self._run(ranks, [path, *flags.split(), "-T", "30"], **settings)

    def _profile(self, ranks: int) -> Path:
        if ranks not in self._profiles:
            self._calibrate(ranks, "braid")
        return self._profiles[ranks]

    def _calibrate(self, ranks: int, _side: Side) -> Cell:
        profile, start = self._session.folder() / f"profile-{ranks}.toml", time.monotonic()
        output = self._tune(ranks, "-o", profile)
        self._profiles[ranks] = profile
        note = "".join(re.findall(r"alltoall is fastest.*", output))
        return Cell(f"{time.monotonic() - start:.0f} s", note=note)

    def _check(self, ranks: int, calibrated: int, sizes: Sequence[str], _side: Side) -> Cell:
        output = self._tune(
            ranks, "--check", self._profile(calibrated), "--json", "--op", ",".join(OPS.values()), *sizes
        )
        report = json.loads(next(line for line in output.splitlines() if line.startswith('{"class"')))
        ops = [report["ops"][op] for op in OPS.values()]

        def over_best(who: str) -> str:
            return "/".join(f"{100 * (op[f'{who}_over_best'] - 1):.1f}" for op in ops) + "%"

        note = f"over the best (NCCL {over_best('nccl')}); {sum(op['slower'] for op in ops)} sizes slower; "
        note += f"median error {report['model_error']:.1%} (curves alone {report['curve_error']:.1%})"
        return Cell(over_best("profile"), note=note, data=report)

    def _gain(self, program: str, ranks: int, _side: Side) -> Cell:
        """Through the plugin itself, with every value checked."""
        ways: Mapping[str, Mapping[str, str]] = {
            "no tuner": {"NCCL_TUNER_PLUGIN": "none"},
            "no profile": {},
            "profile": {"BRAID_PROFILE": str(self._profile(ranks))},
        }
        runs: dict[str, list[list[float]]] = {way: [] for way in ways}
        for _ in range(self._session.options.repeats):
            for way, settings in ways.items():
                output, _ = self._perf(program, ranks, "-b 1K -e 64M -f 2 -w 2 -n 8 -c 1 -a 3", **settings)
                runs[way].append([line.microseconds for line in nccl_tests.read_table(output, SIZES)])
        medians = {way: [statistics.median(size) for size in zip(*runs[way], strict=True)] for way in ways}

        def ratio(way: str) -> float:
            return statistics.geometric_mean(medians[way]) / statistics.geometric_mean(medians["no tuner"])

        note = f"of the time with no tuner; {ratio('no profile'):.2f} with no profile; 0 wrong"
        return Cell(f"{ratio('profile'):.2f}", note=note, data=dict(runs))

    def _choices(self, _side: Side) -> Cell:
        """What NCCL logs that it ran."""

        def choices(**settings: str) -> list[str]:
            found: dict[tuple[str, str], str] = {}
            for program in OPS:
                flags = "-b 1K -e 64M -f 2 -w 0 -n 1 -c 0"
                _, seen = self._perf(program, 4, flags, NCCL_DEBUG_SUBSYS="INIT,TUNING", **settings)
                found |= {(op, size): choice for op, size, choice in _CHOICE.findall(seen.logs[0])}
            if len(found) != len(OPS) * len(SIZES):
                raise Failed(f"NCCL logged {len(found)} choices")
            return list(found.values())

        profile = str(self._profile(4))
        own, tuned = choices(NCCL_TUNER_PLUGIN="none"), choices(BRAID_PROFILE=profile)
        if choices() != own:
            raise Failed("the tuner changed a choice with no profile")
        if tuned == own:
            raise Failed("the profile changed no choice")
        forced = choices(BRAID_PROFILE=profile, NCCL_ALGO="Ring", NCCL_PROTO="Simple")
        if not all(choice.lower().startswith("algo ring proto simple") for choice in forced):
            raise Failed("NCCL_ALGO and NCCL_PROTO did not win")
        changed = sum(a != b for a, b in zip(own, tuned, strict=True))
        return Cell(f"{changed} of {len(own)} changed", note="none with no profile; NCCL_ALGO and NCCL_PROTO win")

    def _variables(self, _side: Side) -> Cell:
        profile = self._session.folder() / "chunk.toml"
        profile.write_text(f"version = 1\n[nccl]\n{CHUNK} = 262144\n")
        for users, expected in (({}, "262144"), ({CHUNK: "65536"}, "65536")):
            settings = {"BRAID_PROFILE": str(profile), "NCCL_ENV_PLUGIN": "braid", **users}
            output, seen = self._perf("alltoall", 2, "-b 4M -e 4M -n 2 -c 1", **settings)
            version = re.findall(r"NCCL version (\d+)\.(\d+)\.(\d+)", seen.logs[0])[0]
            if tuple(map(int, version)) < (2, 28, 7):
                raise Skipped("the env plugin needs NCCL 2.28.7; see --nccl")
            nccl_tests.read_table(output, [4 << 20])
            if f"{CHUNK} set by environment to {expected}" not in seen.logs[0]:
                raise Failed(f"NCCL did not take {CHUNK}={expected}")
        profile.unlink()
        return Cell("supplied", note="and the user's own wins")

    def _mismatch(self, _side: Side) -> Cell:
        program = nccl_tests.find(self._session.options.nccl_tests, "all_reduce")
        only_first = 'if [ "$OMPI_COMM_WORLD_RANK" = 0 ]; then export BRAID_PROFILE=h100; fi; exec "$@"'
        try:
            self._cluster.run(
                TCP, 2, ("max",), ["sh", "-c", only_first, "sh", program, "-e", "1K", "-b", "1K"], mps=False
            )
        except Failed as failure:
            if "digest" not in str(failure):
                raise
            return Cell("refused", note=str(failure))
        raise Failed("ranks with different profiles ran together")
