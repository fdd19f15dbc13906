"""Runs clang-tidy on every source file, several to a translation unit.

    tidy.py BUILD JOBS FILE...

Most of clang-tidy's time goes into the system headers, which a bundle of files pays for once. A bundle that does not
compile, usually because two of its files use one private name, is split.
"""

import json
import re
import shlex
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

BUNDLE_FILES = 32
PARSE_ONLY = "--checks=-*,readability-misplaced-array-index"  # clang-tidy insists on one check


def bundles(build: Path, sources: Iterable[Path]) -> list[list[Path]]:
    """Groups the files that are compiled alike. One that the build does not know stays alone."""
    flags: dict[Path, str] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"])
        flags.setdefault(Path(entry["file"]).resolve(), shlex.join(words[: words.index("-o")]))
    alike = defaultdict(list)
    for source in sources:
        alike[flags.get(source, str(source))].append(source)
    groups = [files[i : i + BUNDLE_FILES] for files in alike.values() for i in range(0, len(files), BUNDLE_FILES)]
    return sorted(groups, key=len, reverse=True)


def clang_tidy(build: Path, files: Sequence[Path], *options: str) -> "subprocess.CompletedProcess[str]":
    compiler = ["-w", "-ferror-limit=0", *(f"-include{file}" for file in files[:-1])]  # the build reports warnings
    command = ["clang-tidy", "--quiet", "-p", str(build), *options, *(f"--extra-arg={word}" for word in compiler)]
    return subprocess.run([*command, str(files[-1])], capture_output=True, text=True, errors="replace", check=False)


def findings(build: Path, files: Sequence[Path]) -> str:
    if len(files) > 1 and (trial := clang_tidy(build, files, PARSE_ONLY)).returncode != 0:
        blamed = {Path(path) for path in re.findall(r"^(/.+?):\d+:\d+: error: ", trial.stdout, re.MULTILINE)}
        apart = [file for file in files if file in blamed]
        if len(apart) in (0, len(files)):
            apart = list(files[::2])
        return findings(build, [file for file in files if file not in apart]) + findings(build, apart)
    run = clang_tidy(build, files, "--checks=-bugprone-suspicious-include")  # which is how bundles are made
    if run.returncode == 0:
        return ""
    return run.stdout + run.stderr or f"{files[-1]}: clang-tidy ended with status {run.returncode}\n"


def main() -> int:
    build, jobs = Path(sys.argv[1]), int(sys.argv[2])
    sources = [Path(name).resolve() for name in sys.argv[3:] if not name.endswith((".h", ".cu"))]
    clean = True
    with ThreadPoolExecutor(jobs) as pool:
        for text in pool.map(lambda files: findings(build, files), bundles(build, sources)):
            print(text, end="", flush=True)
            clean = clean and not text
    return 0 if clean else 1


if __name__ == "__main__":
    sys.exit(main())
