"""Programs that know nothing of Braid, under the shim and braid.torch: hazards, random programs, callers and speed."""

import re
import statistics
from dataclasses import replace
from functools import partial

from e2e.gpu.collectives import GPUDIRECT, OFFLOAD, TCP, TWO_LEVEL, LibrarySuite, report_of, require_choices
from e2e.gpu.workloads import job_command
from support.rigs.session import Case, Failed, Skipped, last_line
from support.rigs.table import Cell

STOCK = replace(TCP, side="stock")  # NCCL's own verbs transport finds no simulated NIC here
GROUPED = {"BRAID_ALLTOALL": "grouped:1"}
# The hazard and its variant, the ranks, and the settings under which it is a hazard.
HAZARDS = [
    ("in_group", "all", 4, (TWO_LEVEL, OFFLOAD)),
    *(("after_async", variant, 2, (GROUPED, OFFLOAD)) for variant in ("async", "sync")),
    *(("diverge", variant, 2, ({}, OFFLOAD)) for variant in ("compile", "splits")),
    *(("registered", variant, 4, (TWO_LEVEL,)) for variant in ("both", "neither")),
    ("registered", "input", 2, (GROUPED,)),
    ("growth", "all", 4, (TWO_LEVEL, OFFLOAD)),
    ("absent", "all", 2, ({}, OFFLOAD)),
    *(("failure", variant, 2, (OFFLOAD,)) for variant in ("abort", "death", "revoke")),
    ("failure", "late", 2, (OFFLOAD | {"BRAID_OFFLOAD_TIMEOUT_MS": "1000"},)),
]
TORCH_BLOCKS = ("40", "(6[4-9]|[7-9].|1[012].)", "(1[3-9].|2[0-5].)", "(2[6-9].|[34]..|5[01].)", "([6-9]..|10[012].)")
# Whether a rank ends well is the case's to judge, and its end releases a rank that stays away.
_WHATEVER_THE_END = ("sh", "-c", '"$@"; touch "$JOB_FOLDER/ended"', "sh")


def add_options(parser):
    parser.add_argument("--programs", type=int, default=1000, metavar="N", help="of routing/random (1000)")


def smalls_win(ranks):
    """A profile in which the offload engine wins up to 8 KiB for each peer, so that calls have blocks of both kinds."""
    table = f'[[table]]\nclass = "whole"\nranks = {ranks}\npartitions = {ranks}\nop = "alltoall"\n'
    table += f"bytes = {[each * ranks for each in (4, 8192, 1 << 18)]}\n"
    return f'{table}us = [100, 100, 100]\n{table}schedule = "offload"\nus = [50, 50, 900]\n'


class RoutingSuite(LibrarySuite):
    def cases(self):
        measures = {}
        for hazard, variant, ranks, settings in HAZARDS:
            name = f"hazards/{hazard.replace('_', '-')}/{variant}"
            measures[f"{name}/stock"] = partial(self._hazard, hazard, variant, ranks, "stock", {})
            for way, setting in ((way, setting) for way in ("shim", "install") for setting in settings):
                label = f"{name}/{way}/{setting.get('BRAID_ALLTOALL', 'auto')}"
                measures[label] = partial(self._hazard, hazard, variant, ranks, way, setting)
        for how in ("abort", "revoke", "shrink", "death", "late"):
            measures |= {f"failures/{how}/{way}": partial(self._failure, how, way) for way in ("shim", "api")}
        measures["random/tcp"] = partial(self._random, TCP, self._options.programs)
        measures["random/gpudirect"] = partial(self._random, GPUDIRECT, self._options.programs // 10)
        measures |= {f"callers/{way}": partial(self._torch_callers, way) for way in ("shim", "install")}
        measures["callers/jax"] = self._jax_callers
        timed = {f"speed/{framework}": partial(self._speed, framework) for framework in ("torch", "jax")}
        return [
            Case(f"routing/{name}", measure, ("braid",), by_default=name not in timed)
            for name, measure in (measures | timed).items()
        ]

    def _in_way(self, way, command):
        return {"shim": [*self._shim(), *command], "install": [*command, "--install"]}.get(way, command)

    def _made_up_profile(self):
        profile = self._session.folder() / "smalls-win.toml"
        profile.write_text("version = 2\n" + "".join(map(smalls_win, (2, 3, 4))))
        return {"BRAID_PROFILE": str(profile)}

    def _hazard(self, hazard, variant, ranks, way, settings, _side):
        command = self._in_way(way, [*job_command(self._options, "torch", "hazard"), hazard, variant])
        network = STOCK if way == "stock" else GPUDIRECT if hazard == "registered" else TCP
        output = self._run(ranks, [*_WHATEVER_THE_END, *command], network, mps=False, **settings)
        if too_old := re.search("needs NCCL.*", output):
            raise Skipped(too_old[0])
        stays_away = hazard == "failure" and variant != "late"
        if hazard == "absent":
            if "Watchdog caught collective operation timeout" not in output or "is right" in output:
                raise Failed(f"the watchdog did not end it: {last_line(output)}")
        elif output.count("is right") != (1 if stays_away else ranks):
            raise Failed(last_line(output))
        if settings.get("BRAID_ALLTOALL") == "offload":
            require_choices(output, f"{ranks} ranks: offload")
        return Cell("the watchdog ends it" if hazard == "absent" else "right")

    def _failure(self, how, way, _side):
        command = self._in_way(way, [self._built("collective-job"), "fail", how, *(["api"] if way == "api" else [])])
        output = self._run(3, command, mps=False, **OFFLOAD)
        return Cell("as NCCL", details=require_choices(output, "3 ranks: offload")[-1:])

    def _random(self, network, programs, _side):
        """Each run checks every buffer against the host's model, and must then have the digest of stock's."""
        job = [self._built("collective-job"), "random", "1", str(programs)]
        # A graph would register the scratch, which the simulated NIC cannot reach while a kernel waits.
        scratch = {"NCCL_GRAPH_REGISTER": "0"} if network.gpudirect else {}
        passes = scratch | {"BRAID_SCRATCH_KB": "2048"}
        runs = {
            "shim, by profile": ("shim", self._made_up_profile(), "offload"),
            "shim, offload": ("shim", OFFLOAD, "offload"),
            "API, by profile": ("api", scratch | self._made_up_profile(), "offload"),
            "API, offload": ("api", OFFLOAD, "offload"),
            "API, two-level": ("api", TWO_LEVEL | passes, "two-level"),
            "API, grouped": ("api", GROUPED | passes, "grouped:1"),
            "API, direct": ("api", scratch | {"BRAID_ALLTOALL": "direct"}, "direct"),
        }
        stock = report_of(self._run(4, job, STOCK))
        for name, (way, settings, choice) in runs.items():
            output = self._run(4, [*job, "api"] if way == "api" else self._in_way(way, job), network, **settings)
            require_choices(output, f"ranks: {choice}, since")
            if report_of(output) != stock:
                raise Failed(f"{name} gave {report_of(output)}, and stock {stock}")
        return Cell("equal", note=f"{programs} programs on stock and in {len(runs)} ways, digest {stock['digest']}")

    def _torch_callers(self, way, _side):
        command = self._in_way(way, job_command(self._options, "torch", "callers"))
        output = self._run(4, command, **self._made_up_profile())
        require_choices(output, *(f"messages of {size} bytes on 4 ranks: offload" for size in TORCH_BLOCKS))
        return Cell("0 wrong", note=str(report_of(output)))

    def _jax_callers(self, _side):
        command = self._in_way("shim", job_command(self._options, "jax", "jax_callers"))
        output = self._run(4, command, **self._made_up_profile())
        require_choices(output, *(f"messages of {size} bytes on 4 ranks: offload" for size in ("40", "[345]..")))
        return Cell("0 wrong", note=str(report_of(output)))

    def _speed(self, framework, _side):
        """Both sides have Braid's network and the same profile, and take turns."""
        profile = self._tune(4, 1, ("max",), {}, "--op", "alltoall", "-e", "1M")
        command = [
            *job_command(self._options, framework, "callers" if framework == "torch" else "jax_callers"),
            "--time",
        ]
        reports = {"plain": [], "shim": []}
        for _ in range(self._options.repeats):
            for way, runs in reports.items():
                runs.append(report_of(self._run(4, self._in_way(way, command), BRAID_PROFILE=str(profile))))

        def both(figure):
            return [statistics.median(map(figure, runs)) for runs in reports.values()]

        times = {name: both(lambda report, name=name: report["us"][name]) for name in reports["plain"][0]["us"]}
        rows = [
            f"{name}: {plain:.1f} us, then {shim:.1f}: {plain / shim:.2f}x" for name, (plain, shim) in times.items()
        ]
        if framework == "torch":
            rows.append("cores in a step: {:.2f}, then {:.2f}".format(*both(lambda report: report["cores in a step"])))
        gains = [plain / shim for plain, shim in times.values()]
        return Cell(f"{min(gains):.2f}x to {max(gains):.2f}x", data=reports, details=rows)
