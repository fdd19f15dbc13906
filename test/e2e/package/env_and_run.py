"""`braid env` and `braid run`, from a copy of the command in a folder whose name a shell would misread."""

import json
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from support.rigs import command

BUILT = Path(sys.argv[1])
AWKWARD = 'it\'s a "$(touch ran)" `touch ran` \\ * é'


class EnvAndRun(command.CommandTest):
    def setUp(self) -> None:
        super().setUp()
        self.folder = Path(self.directory, AWKWARD).resolve()
        self.folder.mkdir()
        self.braid = str(shutil.copy(BUILT, self.folder))
        (self.folder / "libnccl-net-braid.so").touch()
        self.conf = Path(self.directory, "nccl.conf")
        self.base = {"LD_LIBRARY_PATH": "", "NCCL_CONF_FILE": str(self.conf)}
        self.wanted = {
            "LD_LIBRARY_PATH": str(self.folder),
            "NCCL_NET_PLUGIN": "braid",
            "NCCL_NET": "Braid",
            "NCCL_NET_PLUGIN_REF_COUNT": "1",
        }

    def braid_says(self, *words: str, status: int = 0, note: str = "", **variables: str) -> str:
        job = self.expect(self.launch([self.braid, *words], self.base | variables), status, note)
        if not note:
            self.assertEqual(job.err, "")
        return job.out

    def to_set(self, note: str = "", /, **variables: str) -> dict[str, str]:
        job = self.expect(self.launch([self.braid, "env", "--json"], self.base | variables), 0, note)
        self.assertEqual(bool(job.err), bool(note), job.err)
        return dict(json.loads(job.out)["set"])

    def after(self, script: str, **variables: str) -> dict[str, str]:
        """The environment in which a shell script, with the command as $0, runs `env -0`."""
        job = self.expect(self.launch(["sh", "-ec", f"{script} env -0", self.braid], self.base | variables), 0)
        self.assertFalse(Path(self.directory, "ran").exists())
        return dict(entry.split("=", 1) for entry in job.out.split("\0")[:-1] if not entry.startswith("_="))

    def test_a_shell_and_run_get_the_same_variables_however_often(self) -> None:
        users = {"LD_LIBRARY_PATH": "/one::/line\nbreak'"}
        wanted = self.after("", **users) | self.wanted | {"LD_LIBRARY_PATH": f"{self.folder}:/one::/line\nbreak'"}
        self.assertEqual(self.after('eval "$("$0" env)"; eval "$("$0" env)";', **users), wanted)
        wanted |= {"NCCL_NET_PLUGIN": f"{self.folder}/libnccl-net-braid.so", "NCCL_BRAID_TRANSPORT": "tcp"}
        for script in ('"$0" run --', '"$0" run', 'eval "$("$0" env)"; "$0" run --', '"$0" run "$0" run'):
            self.assertEqual(self.after(script, **users), wanted, script)

    def test_run_works_through_a_launcher_that_passes_on_only_nccls_variables(self) -> None:
        seen = self.after(f"{shlex.quote(str(BUILT))} run", BRAID_PROFILE="tcp", BRAID_LANES="9")
        passed = {name: value for name, value in seen.items() if name.startswith("NCCL_")} | {"BRAID_TRANSPORT": ""}
        self.assertTrue(Path(passed["NCCL_TUNER_PLUGIN"]).samefile(passed["NCCL_NET_PLUGIN"]))
        bench = [str(BUILT), "bench", "--ranks", "2", "-e", "1K", "--plugin", passed["NCCL_NET_PLUGIN"]]
        self.expect(self.launch(bench, passed), 1, "BRAID_LANES='9' is not allowed")
        self.expect(self.launch(bench, passed | {"BRAID_LANES": "1", "NCCL_DEBUG": "INFO"}), 0, "tuner profile tcp")

    def test_run_keeps_the_short_name_where_nccl_would_split_the_path(self) -> None:
        self.braid = str(self.folder.rename(Path(self.directory, "a,b")) / "braid")
        self.assertEqual(self.after('"$0" run')["NCCL_NET_PLUGIN"], "braid")

    def test_the_way_back_restores_the_environment(self) -> None:
        for users in ({}, {"LD_LIBRARY_PATH": ":/one:", "BRAID_PROFILE": "tcp"}, {"NCCL_TUNER_PLUGIN": "mine"}):
            for back in ('eval "$("$0" env --stock)";', '"$0" run --stock --'):
                self.assertEqual(self.after(f'eval "$("$0" env)"; {back}', **users), self.after("", **users), back)

    def test_the_way_back_leaves_other_plugins_and_says_what_it_cannot_undo(self) -> None:
        vendors = {"NCCL_NET_PLUGIN": "/home/braid/libnccl-net.so", "NCCL_NET": "IB", "NCCL_NET_PLUGIN_REF_COUNT": "1"}
        job = self.launch([self.braid, "env", "--stock"], vendors | {"NCCL_ENV_PLUGIN": "/opt/libnccl-env-braid.so"})
        self.assertEqual(self.expect(job, 0).out, "unset NCCL_ENV_PLUGIN\n")
        self.conf.write_text("NCCL_NET=Braid\n")
        self.braid_says("env", "--stock", note="an nccl.conf still sets NCCL_NET=Braid")

    def test_formats(self) -> None:
        document = {"schema_version": 1, "plugin": f"{self.folder}/libnccl-net-braid.so", "unset": []}
        self.assertEqual(json.loads(self.braid_says("env", "--json")), document | {"set": self.wanted})
        lines = [f"{name}={value}" for name, value in self.wanted.items()]
        self.assertEqual(self.braid_says("env", "--format", "file").splitlines(), lines)
        flags = shlex.split(self.braid_says("env", "--format", "mpirun"))
        passed_on = ["BRAID_TRANSPORT", "NCCL_CONF_FILE", "NCCL_SOCKET_IFNAME"]
        self.assertEqual((set(flags[::2]), flags[1::2]), ({"-x"}, lines + passed_on))

    def test_what_a_format_cannot_hold_is_refused(self) -> None:
        for flags, note, variables in (
            ("--format csh", "choose from sh, mpirun", {}),
            ("--format file", "line break", {"LD_LIBRARY_PATH": "/a\nNCCL_NET=IB"}),
            ("--json", "not UTF-8", {"LD_LIBRARY_PATH": "/\udcff"}),
            ("--stock --format mpirun", "cannot unset NCCL_NET", {"NCCL_NET": "Braid"}),
        ):
            job = self.expect(self.launch([self.braid, "env", *flags.split()], self.base | variables), 2, note)
            self.assertEqual(job.out, "")

    def test_another_network_is_replaced_aloud(self) -> None:
        self.assertEqual(self.to_set("the place of NCCL_NET_PLUGIN=ofi", NCCL_NET_PLUGIN="ofi"), self.wanted)
        demanded = self.to_set("NCCL_NET=IB becomes BRAID_TRANSPORT=verbs", NCCL_NET="IB", BRAID_TRANSPORT="")
        self.assertEqual(demanded, self.wanted | {"BRAID_TRANSPORT": "verbs"})
        self.assertEqual(self.to_set("the place of NCCL_NET=IB", NCCL_NET="IB", BRAID_TRANSPORT="tcp"), self.wanted)

    def test_the_tuner_is_named_only_if_it_has_work_and_the_user_has_no_other(self) -> None:
        tuned = self.wanted | {"NCCL_TUNER_PLUGIN": "braid"}
        self.assertEqual(self.to_set(BRAID_PROFILE="tcp"), tuned)
        self.assertEqual(self.to_set(NCCL_TUNER_CONFIG_FILE="rules"), tuned)
        self.assertEqual(self.to_set(NCCL_TUNER_CONFIG_FILE="rules", NCCL_TUNER_PLUGIN="mine"), self.wanted)
        self.assertEqual(self.to_set("stays 'none'", BRAID_PROFILE="tcp", NCCL_TUNER_PLUGIN="none"), self.wanted)

        self.conf.write_bytes(b"BRAID_PROFILE=tcp\r\n#NCCL_TUNER_PLUGIN=mine")
        self.assertEqual(self.to_set(), tuned)
        self.conf.write_bytes(b"\xef\xbb\xbfBRAID_PROFILE=tcp")  # NCCL takes the mark for a part of the name
        self.assertEqual(self.to_set(), self.wanted)
        self.conf.write_text("NCCL_TUNER_PLUGIN=mine\n")
        self.assertEqual(self.to_set("stays 'mine'", BRAID_PROFILE="tcp"), self.wanted)

        self.conf.unlink()
        Path(self.directory, "libnccl-tuner.so").symlink_to(BUILT.with_name("libnccl-net-braid.so"))
        found = self.to_set("stays 'libnccl-tuner.so'", BRAID_PROFILE="tcp", LD_LIBRARY_PATH=self.directory)
        self.assertNotIn("NCCL_TUNER_PLUGIN", found)

    def test_a_profiles_variables_are_given_and_taken_back_and_the_users_own_win(self) -> None:
        variables = "NCCL_P2P_NET_CHUNKSIZE = 524288\nNCCL_MIN_P2P_NCHANNELS = 8\n"
        Path(self.directory, "p.toml").write_text(f"version = 2\n[nccl]\n{variables}")
        self.conf.write_text("NCCL_MIN_P2P_NCHANNELS=2\n")
        given = {"NCCL_TUNER_PLUGIN": "braid", "NCCL_P2P_NET_CHUNKSIZE": "524288"}
        self.assertEqual(self.to_set(BRAID_PROFILE="p.toml"), self.wanted | given)
        self.assertNotIn("NCCL_P2P_NET_CHUNKSIZE", self.after('"$0" run "$0" run --stock', BRAID_PROFILE="p.toml"))
        self.assertIn("NCCL_NET", self.to_set("not known here", BRAID_PROFILE="elsewhere.toml"))

    def test_one_sided_chooses_the_proxy_backend_unless_the_user_has_another(self) -> None:
        def added(note: str = "", **variables: str) -> dict[str, str]:
            found: dict[str, str] = json.loads(self.braid_says("env", "--json", "--one-sided", note=note, **variables))[
                "set"
            ]
            return {name: value for name, value in found.items() if name not in self.wanted}

        self.assertEqual(added(), {"BRAID_ONE_SIDED": "on", "NCCL_GIN_TYPE": "2"})
        self.assertEqual(added("kernels' puts bypass Braid", NCCL_GIN_TYPE="3"), {"BRAID_ONE_SIDED": "on"})
        self.assertEqual(self.after('eval "$("$0" env --one-sided)"; "$0" run --stock --'), self.after(""))

    def test_stock_does_not_pass_off_a_bench_of_braid(self) -> None:
        self.braid_says("run", "--stock", "--", "env", self.braid, "bench", status=2, note="would measure Braid")

    def test_run_becomes_the_command_with_its_words_untouched(self) -> None:
        words = ["--help", "--stock", "--", "", "[a,b]", "++", "%%", "env", AWKWARD]
        for dashes in (["--"], []):
            self.assertEqual(self.braid_says("run", *dashes, "printf", "%s\\n", *words).splitlines(), words)
        self.braid_says("run", "sh", "-c", "exit 42", status=42)
        job = self.launch([self.braid, "run", "sh", "-c", "echo $$; kill $$"], self.base)
        self.assertEqual(int(self.expect(job, -signal.SIGTERM).out), job.process.pid)

    def test_run_says_why_it_cannot(self) -> None:
        self.braid_says("run", "--", status=2, note="run needs a command")
        self.braid_says("run", "--stok", "true", status=2, note="--stok")
        self.braid_says("run", "no-such\x1b", status=127, note="cannot run 'no-such\\x1b'")
        self.braid_says("run", self.directory, status=126, note="Permission denied")

    def test_a_job_does_not_start_without_a_plugin_that_the_loader_can_reach(self) -> None:
        moved = self.folder.rename(Path(self.directory, "a:b"))
        self.braid = str(moved / "braid")
        self.assertEqual(self.braid_says("run", "echo", "started", status=1, note="has ':' in it"), "")
        (moved / "libnccl-net-braid.so").unlink()
        self.assertEqual(self.braid_says("run", "echo", "started", status=1, note="install Braid again"), "")
        self.assertEqual(self.braid_says("run", "--stock", "echo", "started"), "started\n")

    def test_mpirun_takes_the_flags(self) -> None:
        if not shutil.which("mpirun") or b"Open MPI" not in subprocess.check_output(["mpirun", "--version"]):
            self.skipTest("needs Open MPI")
        mpirun = "mpirun --allow-run-as-root --mca oob_tcp_if_include lo -np 1"
        seen = self.after(f'eval "set -- $("$0" env --format mpirun)"; {mpirun} "$@"')
        self.assertEqual({name: seen[name] for name in self.wanted}, self.wanted)


if __name__ == "__main__":
    command.main(sys.argv[2:])
