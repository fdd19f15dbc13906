"""The offload engine on a GPU: its bytes, the trigger FIFO, the example, its speed, and the SMs that it leaves free."""

import argparse
import re
import shutil
from collections.abc import Callable, Sequence
from functools import partial

from e2e.gpu.collectives import (
    GPUDIRECT,
    OFFLOAD,
    TCP,
    LibrarySuite,
    medians_of,
    python_path,
    report_of,
    require_choices,
    rows_of,
)
from e2e.gpu.evidence import Network
from e2e.gpu.workloads import job_command
from support.rigs.contest import size_name
from support.rigs.session import Case, Failed, Skipped, last_line
from support.rigs.table import Cell, Side


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--offload-rails", default="max", metavar="'RATE...'", help="of offload/speed (max)")


def judge_speed(samples: dict[str, dict[str, list[float]]], log: str) -> Cell:
    """The log says at which sizes of the whole buffer the selector took the engine."""
    times = medians_of(samples)
    gain, size = max((row["nccl"] / row["offload"], size) for size, row in times.items())
    chosen = [int(whole) // 4 for whole in re.findall(r"all-to-all of (\d+) bytes on 4 ranks: offload", log)]
    picks = ", ".join(f"{size_name(at)} ({times[at]['nccl'] / times[at]['offload']:.2f}x)" for at in chosen)
    note = f"the selector takes it at {picks or 'no size'}"
    return Cell(f"{gain:.2f}x at {size_name(size)}", gain, note=note, data=dict(samples), details=rows_of(times))


class OffloadSuite(LibrarySuite):
    def cases(self) -> list[Case]:
        measures: dict[str, Callable[[Side], Cell]] = {
            "fifo": self._fifo,
            "fifo/sanitizer": self._sanitizer,
            "timeout": self._timeout,
            "bytes/tcp": partial(self._bytes, TCP, 8, "pinned"),
            "bytes/gpudirect": partial(self._bytes, GPUDIRECT, 3, "GPU"),
            "one-sided": self._one_sided,
            "example/gpu": partial(self._example, ()),
            "example/pinned": partial(self._example, ("--pinned",)),
        }
        timed = {"speed": self._speed, "overlap": self._overlap}
        return [
            Case(f"offload/{name}", measure, ("braid",), by_default=name not in timed)
            for name, measure in (measures | timed).items()
        ]

    def _fifo(self, _side: Side) -> Cell:
        report = report_of(self._alone([self._cuda_program("trigger-job")]))
        return Cell(f"{report['per_second'] / 1e6:.1f} M/s", note=str(report), data=report)

    def _sanitizer(self, _side: Side) -> Cell:
        if not shutil.which("compute-sanitizer"):
            raise Skipped("no compute-sanitizer")
        job = self._cuda_program("trigger-job")
        tools = ("memcheck", "racecheck", "synccheck", "initcheck")
        outputs = [self._alone(["compute-sanitizer", "--tool", tool, "--error-exitcode", "9", job]) for tool in tools]
        return Cell("clean", note=", ".join(tools), details=[last_line(output) for output in outputs])

    def _timeout(self, _side: Side) -> Cell:
        output = self._run(2, [self._built("collective-job"), "absent"], BRAID_OFFLOAD_TIMEOUT_MS="1000")
        return Cell("fails", details=require_choices(output, "signal 3 of rank 0 is still 0 after 1 s")[-1:])

    def _bytes(self, network: Network, ranks: int, memory: str, _side: Side) -> Cell:
        settings = OFFLOAD | {"BRAID_OFFLOAD_SLOT_KB": "256", "BRAID_OFFLOAD_WORKERS": "2"}
        settings |= {"BRAID_OFFLOAD_PLANES": "gpu"} if network.gpudirect else {}
        output = self._run(ranks, [self._built("collective-job"), "check"], network=network, **settings)
        require_choices(output, f"offload engine on {ranks} ranks: .* in {memory} memory")
        return Cell("0 wrong", note=f"checks by ranks: {report_of(output)}")

    def _one_sided(self, _side: Side) -> Cell:
        return Cell("0 wrong", note=str(report_of(self._run(4, [self._built("collective-job"), "one-sided"]))))

    def _example(self, flags: Sequence[str], _side: Side) -> Cell:
        output = self._run(4, [self._cuda_program("moe-dispatch"), *flags])
        if output.count("steps, 0 wrong") != 4:
            raise Failed(last_line(output))
        return Cell("0 wrong")

    def _speed(self, _side: Side) -> Cell:
        output = self._tune_and_time(4, 1, self._options.offload_rails.split(), {})
        return judge_speed(report_of(output), output)

    def _overlap(self, _side: Side) -> Cell:
        command = job_command(self._options, "torch", "overlap")
        settings = OFFLOAD | {"PYTHONPATH": python_path()}
        report = report_of(self._cluster.run(TCP, 4, ("4gbit",), command, settings=settings)[0])
        rates = report["tflops"]
        shares = {name: f"{rates[name] / rates['alone']:.0%}" for name in ("offload", "nccl")}
        return Cell(f"{shares['offload']} against {shares['nccl']}", data=report, details=[str(report)])
