"""The plugin's layers depend on each other in one direction, and only two of them know which transport a route has."""

import re
import unittest
from pathlib import Path

PLUGIN = Path(__file__).resolve().parents[2] / "plugin"

# From the bottom up. A file belongs to the longest of these that starts its path, and includes none that comes later.
LAYERS = [
    "common/",
    "net/staging/",
    "net/telemetry/",
    "net/transport/",
    "net/transport/tcp/",
    "net/transport/verbs/",
    "net/transport/registry.",
    "net/cc/",
    "net/route/",
    "net/cm/",
    "net/request.",
    "net/tx/",
    "net/recovery/",
    "net/",
    "tuner/",
    "abi/",
]
KNOW_THE_KINDS = ("net/transport/", "net/cm/")
SIGNS_OF_A_KIND = re.compile(r"\b(verbs|tcp)::|transport/(verbs|tcp)/|\bibv_|\bisRdma\b|\bLink::kIp\b|\bdynamic_cast\b")


def sources():
    files = {str(path.relative_to(PLUGIN)): path for path in PLUGIN.rglob("*") if path.suffix in (".h", ".cc")}
    return {name: path.read_text() for name, path in files.items()}


def layer_of(name):
    matches = [layer for layer in LAYERS if name.startswith(layer)]
    return LAYERS.index(max(matches, key=len)) if matches else None


def includes_of(text):
    return [name for name in re.findall(r'#include "([^"]+)"', text) if (PLUGIN / name).exists()]


class Layers(unittest.TestCase):
    def test_includes_point_down(self):
        edges = [(name, other) for name, text in sources().items() for other in includes_of(text)]
        self.assertGreater(len(edges), 300)
        for name, other in edges:
            if layer_of(name) is None:  # the collective library, which reaches the network only through NCCL's table
                self.assertFalse(other.startswith(("net/", "abi/")), f"{name} includes {other}")
            else:
                self.assertIsNotNone(layer_of(other), f"{name} includes {other}")
                self.assertLessEqual(layer_of(other), layer_of(name), f"{name} includes {other}")

    def test_the_two_transports_are_apart(self):
        for name, text in sources().items():
            if name.startswith("net/transport/verbs/"):
                self.assertNotIn("transport/tcp/", text, name)

    def test_the_rest_of_the_core_does_not_ask_which_transport_it_has(self):
        core = {name: text for name, text in sources().items() if name.startswith("net/")}
        checked = {name: text for name, text in core.items() if not name.startswith(KNOW_THE_KINDS)}
        self.assertIn("net/send_comm.cc", checked)
        for name, text in checked.items():
            self.assertIsNone(SIGNS_OF_A_KIND.search(text), name)
