"""Runs clang-tidy on these files, several to a translation unit.

    tidy.py BUILD JOBS FILE...

Most of clang-tidy's time goes into the system headers, which a bundle of files pays for once. BUILD is configured
without unity, so that it lists each file. A header among the FILEs is checked by itself.
"""

import json
import subprocess
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

BUNDLE_FILES = 32


def bundles(build: Path, sources: Iterable[Path]) -> list[list[Path]]:
    """Groups the files of each target. One that the build does not know stays alone."""
    targets: dict[Path, str] = {}
    commands: Counter[Path] = Counter()
    for entry in json.loads((build / "compile_commands.json").read_text()):
        file = Path(entry["file"]).resolve()
        commands[file] += 1
        # The flags, and then the target's folder for objects.
        targets.setdefault(file, entry["command"].partition(".dir/")[0])
    alike = defaultdict(list)
    # A bundle is checked with each command of its last file, so that must not be one that other targets compile too.
    for source in sorted(sources, key=lambda file: -commands[file]):
        alike[targets.get(source, str(source))].append(source)
    groups = [files[i : i + BUNDLE_FILES] for files in alike.values() for i in range(0, len(files), BUNDLE_FILES)]
    return sorted(groups, key=len, reverse=True)


def findings(build: Path, files: Sequence[Path]) -> str:
    compiler = ["-w", *(f"-include{file}" for file in files[:-1])]  # the build reports warnings
    command = ["clang-tidy", "--quiet", "-p", str(build), "--checks=-bugprone-suspicious-include"]
    command += [*(f"--extra-arg={word}" for word in compiler), str(files[-1])]
    run = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if run.returncode == 0:
        return ""
    return run.stdout + run.stderr or f"{files[-1]}: clang-tidy ended with status {run.returncode}\n"


def main() -> int:
    build, jobs = Path(sys.argv[1]), int(sys.argv[2])
    sources = [Path(name).resolve() for name in sys.argv[3:] if not name.endswith((".cu", ".cuh"))]
    clean = True
    with ThreadPoolExecutor(jobs) as pool:
        for text in pool.map(lambda files: findings(build, files), bundles(build, sources)):
            print(text, end="", flush=True)
            clean = clean and not text
    return 0 if clean else 1


if __name__ == "__main__":
    sys.exit(main())
