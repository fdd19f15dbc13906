"""Uses what `cmake --install` leaves, after moving it to a folder with a space in its name."""

import json
import shlex
import shutil
import sys
from pathlib import Path

from support.rigs import command

CMAKE, BUILD, ALIAS = sys.argv[1:4]
HERE = Path(__file__).resolve().parent


class Installed(command.CommandTest):
    def setUp(self) -> None:
        super().setUp()
        self.prefix = Path(self.directory, "moved here").resolve()
        self.output(CMAKE, "--install", BUILD, "--prefix", "first")
        Path(self.directory, "first").rename(self.prefix)
        self.braid = self.prefix / "bin/braid"
        (self.plugin,) = self.prefix.glob("**/braid/libnccl-net-braid.so")
        self.version = self.output(self.braid, "--version").split()[1]

    def output(self, *words: str | Path, **variables: str) -> str:
        return self.expect(self.launch(list(map(str, words)), {"LD_LIBRARY_PATH": ""} | variables), 0).out.strip()

    def test_bench_finds_the_plugin_even_through_a_link_to_the_command(self) -> None:
        link = Path(self.directory, "link")
        link.symlink_to(self.braid)
        report = self.output(link, "bench", "--ranks", "2", "-e", "1K", "-n", "2", "--idle-sleep", "100", "--json")
        self.assertIn(json.dumps(str(self.plugin)), report)

    def test_all_names_load_one_library(self) -> None:
        load: list[str | Path] = [sys.executable, HERE / "one_library.py"]
        self.assertEqual(self.output(self.braid, "run", "--", *load), str(self.plugin))
        self.assertEqual(self.output(*load, LD_LIBRARY_PATH=str(self.plugin.parents[1])), str(self.plugin))
        for name in ("libnccl-tuner-braid.so", "libnccl-env-braid.so"):  # as in a wheel
            self.plugin.with_name(name).unlink()
            shutil.copy(ALIAS, self.plugin.with_name(name))
        self.assertEqual(self.output(self.braid, "run", "--", *load), str(self.plugin))

    def test_cmake_finds_this_version_and_no_later_one(self) -> None:
        configure = [CMAKE, "-S", str(HERE / "consumer"), "-B", "consumer", f"-DCMAKE_PREFIX_PATH={self.prefix}"]
        configure += ["-G", "Ninja"] if shutil.which("ninja") else []
        self.output(*configure, f"-DWANTED={self.version}")
        found = Path(self.directory, "consumer/found").read_text().splitlines()
        self.assertEqual(found, [self.version, str(self.braid), str(self.plugin), str(self.plugin.parent)])
        self.expect(self.launch([*configure, "-DWANTED=1000"], {}), 1, "compatible")

    def test_pkg_config_names_the_plugins_folder(self) -> None:
        if not shutil.which("pkg-config"):
            self.skipTest("needs pkg-config")
        path = str(self.plugin.parents[1] / "pkgconfig")
        self.assertEqual(self.output("pkg-config", "--modversion", "braid", PKG_CONFIG_PATH=path), self.version)
        folder = self.output("pkg-config", "--variable=plugindir", "braid", PKG_CONFIG_PATH=path)
        self.assertEqual(Path(" ".join(shlex.split(folder))).resolve(), self.plugin.parent)

    def test_a_c_program_and_python_find_the_collective_library(self) -> None:
        if not shutil.which("pkg-config"):
            self.skipTest("needs pkg-config")
        flags = self.output(
            "pkg-config", "--cflags", "--libs", "braid", PKG_CONFIG_PATH=f"{self.plugin.parents[1]}/pkgconfig"
        )
        self.output("g++", "-x", "c", "-std=c99", "-pedantic-errors", HERE / "consumer/user.c", *shlex.split(flags))
        self.assertEqual(
            self.output(self.braid, "run", "--collectives", "--", "./a.out"), "braidCommCreate: nccl is null; pass one"
        )
        script = "import braid._library as it; it.set_routing(True); print(it._library()._name)"
        found = self.output(sys.executable, "-c", script, PYTHONPATH=f"{self.prefix}/lib/python3/dist-packages")
        self.assertEqual(Path(found), self.plugin.with_name("libbraid.so"))


if __name__ == "__main__":
    command.main(sys.argv[4:])
