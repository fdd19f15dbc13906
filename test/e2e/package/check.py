"""Installs each package in a folder of its own outside the clone, and uses it there with an empty environment."""

import argparse
import json
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

HERE = Path(__file__).resolve().parent
CLONE = HERE.parents[2]
OLDEST_GLIBC = (2, 28)


class Failed(Exception):
    pass


def run(*command: str | Path, folder: Path, environment: Mapping[str, str] | None = None) -> str:
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        said = (done.stdout + done.stderr)[-4000:]
        raise Failed(f"exit {done.returncode} from {shlex.join(map(str, command))}\n{said}")
    return done.stdout


def newest(packages: Path, pattern: str) -> Path:
    files = list(packages.glob(pattern))
    if not files:
        raise Failed(f"there is no {packages / pattern}; run ./dev package")
    return max(files, key=lambda file: file.stat().st_mtime)


def in_venv(folder: Path, *what: str | Path) -> Path:
    run(sys.executable, "-m", "venv", "venv", folder=folder)
    run("venv/bin/pip", "install", *what, folder=folder)
    return folder / "venv"


def wheel(packages: Path, folder: Path) -> Path:
    return in_venv(folder, "--no-index", newest(packages, "*manylinux_2_28*.whl"))


def wheel_as_target(packages: Path, folder: Path) -> Path:
    in_venv(folder, "--no-index", "--target", "site", newest(packages, "*manylinux_2_28*.whl"))
    return folder / "site"


def deb(packages: Path, folder: Path) -> Path:
    run("dpkg-deb", "--extract", newest(packages, "braid_*.deb"), "root", folder=folder)
    return folder / "root/usr"


def tarball(packages: Path, folder: Path) -> Path:
    run("tar", "xf", newest(packages, "braid-*.tar.gz"), "--strip-components=1", folder=folder)
    return folder


def git_url(_packages: Path, folder: Path) -> Path:
    return in_venv(folder, f"git+{CLONE.as_uri()}")


INSTALLERS: dict[str, Callable[[Path, Path], Path]] = {
    "wheel": wheel,
    "target": wheel_as_target,
    "deb": deb,
    "tarball": tarball,
    "git": git_url,
}


def require_portable(file: Path) -> None:
    facts = run("readelf", "--dynamic", "--version-info", "--wide", file, folder=file.parent)
    glibc = max((int(major), int(minor)) for major, minor in re.findall(r"GLIBC_(\d+)\.(\d+)", facts))
    if glibc > OLDEST_GLIBC:
        raise Failed(f"{file.name} needs glibc {glibc[0]}.{glibc[1]}")
    if extra := re.search(r"libstdc\+\+|libgcc_s|\(R(UN)?PATH\).*", facts):
        raise Failed(f"{file.name} depends on {extra[0]}")


def use(prefix: Path, folder: Path, *, portable: bool) -> str:
    bare = {"PATH": f"{prefix}/bin:/usr/bin:/bin", "NCCL_SOCKET_IFNAME": "lo", "BRAID_TRANSPORT": "tcp"}

    def braid(*words: str | Path) -> str:
        return run("braid", *words, folder=folder, environment=bare)

    plugin = Path(json.loads(braid("env", "--json"))["plugin"])
    if prefix not in plugin.parents:
        raise Failed(f"braid found {plugin}, outside {prefix}")
    if json.dumps(str(plugin)) not in braid("bench", "--ranks", "2", "--json"):
        raise Failed(f"braid bench did not load {plugin}")
    if (loaded := braid("run", "--", sys.executable, HERE / "one_library.py").strip()) != str(plugin):
        raise Failed(f"a job loaded {loaded}, not {plugin}")
    python = prefix / "bin/python" if (prefix / "bin/python").exists() else sys.executable
    packages = {"PYTHONPATH": f"{prefix}:{prefix}/lib/python3/dist-packages"}
    script = "from braid._library import _library; print(_library()._name)"
    if Path(run(python, "-c", script, folder=folder, environment=bare | packages).strip()).parent != plugin.parent:
        raise Failed("Python did not find this package's libbraid.so")
    for file in (prefix / "bin/braid", *plugin.parent.glob("libbraid*"), plugin) if portable else ():
        require_portable(file)
    return f"braid bench --ranks 2 and braid run used {plugin.relative_to(prefix)}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("packages", type=Path, help="the folder that ./dev package filled")
    parser.add_argument("kinds", nargs="*", metavar="KIND", help=f"of {', '.join(INSTALLERS)} (default: all)")
    options = parser.parse_args()
    for kind in set(options.kinds) - set(INSTALLERS):
        parser.error(f"there is no kind {kind!r}; choose from {', '.join(INSTALLERS)}")
    failures = 0
    for kind in options.kinds or INSTALLERS:
        with tempfile.TemporaryDirectory(prefix="braid-check-") as name:
            folder = Path(name).resolve()
            try:
                prefix = INSTALLERS[kind](options.packages.resolve(), folder)
                print(f"pass  {kind:8}{use(prefix, folder, portable=kind != 'git')}", flush=True)
            except (Failed, OSError) as reason:
                print(f"FAIL  {kind:8}{reason}", flush=True)
                failures += 1
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
