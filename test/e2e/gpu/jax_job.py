"""One rank of an ordinary JAX job, under mpirun and `hosts`. Checks lax.all_to_all against a transposition."""

import argparse
import os
from collections.abc import Callable

import jax
import numpy as np

from e2e.gpu import rounds

RANK = int(os.environ["OMPI_COMM_WORLD_RANK"])
RANKS = int(os.environ["OMPI_COMM_WORLD_SIZE"])
COORDINATOR = "10.77.0.1:29500"  # the first test host


def all_to_all(length: int) -> Callable[[rounds.Record], int]:
    """A function that sends `length` values between each pair, and returns the bytes that left this rank."""
    mesh = jax.sharding.Mesh(np.array(jax.devices()), ("ranks",))
    by_rank = jax.sharding.PartitionSpec("ranks")
    blocks = np.arange(RANKS * RANKS * length, dtype=np.int32).reshape(RANKS, RANKS, length)
    before = blocks.reshape(-1, length)
    after = blocks.transpose(1, 0, 2).reshape(-1, length)

    exchange = jax.shard_map(
        lambda mine: jax.lax.all_to_all(mine, "ranks", split_axis=0, concat_axis=0, tiled=True),
        mesh=mesh,
        in_specs=by_rank,
        out_specs=by_rank,
    )
    sharding = jax.sharding.NamedSharding(mesh, by_rank)
    sent = jax.make_array_from_callback(before.shape, sharding, lambda index: before[index])
    compiled = jax.jit(exchange)

    def run(record: rounds.Record) -> int:
        (received,) = compiled(sent).addressable_shards
        values = np.asarray(received.data)
        np.testing.assert_array_equal(values, after[received.index])
        record(values.tobytes())
        return 4 * length * (RANKS - 1)

    return run


def join(platform: str) -> None:
    jax.config.update("jax_platforms", platform)
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the ranks share one GPU
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        del os.environ[name]  # no proxy can reach the coordinator
    jax.distributed.initialize(COORDINATOR, num_processes=RANKS, process_id=RANK, local_device_ids=[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpu", action="store_true", help="try this script itself, on Gloo")
    join("cpu" if parser.parse_args().cpu else "cuda")
    exchanges = [all_to_all(length) for length in (1, 1000, 1 << 20)]
    verdict = rounds.run(RANK, lambda record: sum(exchange(record) for exchange in exchanges))
    jax.distributed.shutdown()
    os.write(1, verdict.encode())


if __name__ == "__main__":
    main()
