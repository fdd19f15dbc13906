"""Runs clang-tidy on every source file, several to a translation unit.

    tidy.py BUILD JOBS FILE...

Most of clang-tidy's time goes into the system headers, which a bundle of files pays for once. A bundle can only pass
its files. Those that it objects to, often for a private name that two of them use, are judged alone.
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

BUNDLE_FILES = 12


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


def findings(build: Path, files: Sequence[Path]) -> str:
    command = ["clang-tidy", "--quiet", "-p", str(build), str(files[-1]), "--extra-arg=-ferror-limit=0"]
    command += ["--extra-arg=-Wno-unknown-warning-option", *(f"--extra-arg=-include{file}" for file in files[:-1])]
    run = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if run.returncode == 0:
        return ""
    if len(files) == 1:
        return run.stdout + run.stderr or f"{files[0]}: clang-tidy ended with status {run.returncode}\n"
    blamed = {Path(path).resolve() for path in re.findall(r"^(/.+?):\d+:\d+: error: ", run.stdout, re.MULTILINE)}
    rest = [file for file in files if file not in blamed]
    if len(rest) == len(files):  # a header is at fault, so halve the bundle
        rest = rest[: len(rest) // 2]
        parts = [rest, [file for file in files if file not in rest]]
    else:
        parts = [rest, *([file] for file in files if file in blamed)]
    return "".join(findings(build, part) for part in parts if part)


def main() -> int:
    build, jobs = Path(sys.argv[1]), int(sys.argv[2])
    sources = [Path(name).resolve() for name in sys.argv[3:] if not name.endswith(".h")]
    clean = True
    with ThreadPoolExecutor(jobs) as pool:
        for text in pool.map(lambda files: findings(build, files), bundles(build, sources)):
            print(text, end="", flush=True)
            clean = clean and not text
    return 0 if clean else 1


if __name__ == "__main__":
    sys.exit(main())
