"""A private CUDA MPS daemon. Without one, ranks take turns on the GPU and each operation costs over 2 ms."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from support.rigs.session import Failed

CONTROL = "nvidia-cuda-mps-control"


class Mps:
    """Starts when first asked for, and again after each stop."""

    def __init__(self) -> None:
        self._folder: Path | None = None

    def environment(self) -> dict[str, str]:
        if self._folder is None:
            self._folder = Path(tempfile.mkdtemp(prefix="mps-"))
            if not self._control("-d"):
                self.stop()
                raise Failed(f"{CONTROL} -d failed; --no-mps runs without it")
        return self._variables()

    def stop(self) -> None:
        if self._folder is None:
            return
        if not self._control(say="quit\n"):
            with contextlib.suppress(OSError, ValueError):
                os.kill(int((self._folder / f"{CONTROL}.pid").read_text()), signal.SIGTERM)
        shutil.rmtree(self._folder, ignore_errors=True)
        self._folder = None

    def _variables(self) -> dict[str, str]:
        return {"CUDA_MPS_PIPE_DIRECTORY": str(self._folder), "CUDA_MPS_LOG_DIRECTORY": str(self._folder)}

    def _control(self, *arguments: str, say: str = "") -> bool:
        try:
            # The daemon would hold a pipe open, so its output goes nowhere.
            subprocess.run(
                [CONTROL, *arguments],
                input=say.encode(),
                env={**os.environ, **self._variables()},
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                timeout=15,
                check=True,
            )
        except (OSError, subprocess.SubprocessError):
            return False
        return True
