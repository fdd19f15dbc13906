"""Opens Braid's libraries by name, as NCCL does, and fails unless all give the same tables. Prints the file mapped."""

import ctypes
import sys
from pathlib import Path

TABLES = {"env": "ncclEnvPlugin_v1", "net": "ncclNetPlugin_v11", "tuner": "ncclTunerPlugin_v5"}  # in NCCL's order


def address(kind: str, table: str) -> int:
    return ctypes.addressof(ctypes.c_char.in_dll(ctypes.CDLL(f"libnccl-{kind}-braid.so"), table))


def main() -> None:
    for kind, table in TABLES.items():
        if address(kind, table) != address("net", table):
            sys.exit(f"libnccl-{kind}-braid.so loads as a second library")
    mappings = Path("/proc/self/maps").read_text().splitlines()
    print(*{line[line.index("/") :] for line in mappings if line.endswith("libnccl-net-braid.so")})


if __name__ == "__main__":
    main()
