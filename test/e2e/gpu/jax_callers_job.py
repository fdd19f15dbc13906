"""One rank of a JAX job that checks dense and ragged all-to-all. With --time it also times chains of them."""

import json
import os
import statistics
import sys
import time

import jax
import numpy as np

from e2e.gpu.jax_job import RANK, RANKS, join

CALLS = 200
ROUNDS = 7


def on_each_rank(function, *rows):
    """Returns a call of `function` in which each rank has its own row of each array."""
    mesh = jax.sharding.Mesh(np.array(jax.devices()), ("ranks",))
    by_rank = jax.sharding.PartitionSpec("ranks")
    sharding = jax.sharding.NamedSharding(mesh, by_rank)
    wholes = [row.reshape(-1) for row in rows]
    arrays = [jax.make_array_from_callback(whole.shape, sharding, whole.__getitem__) for whole in wholes]
    compiled = jax.jit(jax.shard_map(function, mesh=mesh, in_specs=by_rank, out_specs=by_rank, check_vma=False))
    return lambda: np.asarray(compiled(*arrays).addressable_shards[0].data)


def repeated(calls, step, data):
    return jax.lax.fori_loop(0, calls, lambda _, last: step(last), data, unroll=min(calls, 20))


def blocks(words):
    return np.arange(RANKS * RANKS * words, dtype=np.int32).reshape(RANKS, RANKS, words)


def dense(words, calls):
    """An odd count of calls is a transposition."""

    def step(mine):
        return jax.lax.optimization_barrier(jax.lax.all_to_all(mine, "ranks", 0, 0, tiled=True))

    return on_each_rank(lambda mine: repeated(calls, step, mine), blocks(words)), blocks(words)[:, RANK]


def ragged(words, calls):
    """Ranks 1 and 2 exchange nothing, which XLA leaves out, so that only the others have a message for every rank."""
    peers = np.arange(RANKS)
    sizes = words - (peers[:, None] + peers) % 4 * words // 8
    sizes[1, 2] = sizes[2, 1] = 0
    starts = np.tile(peers * words, (RANKS, 1))

    def chain(mine, starts, sizes, targets):
        def step(last):
            return jax.lax.ragged_all_to_all(last, last * 0, starts, sizes, targets, sizes, axis_name="ranks")

        return repeated(calls, step, mine)

    rows = (array.astype(np.int32) for array in (starts, sizes, starts.T))
    expected = np.where(np.arange(words) < sizes[RANK][:, None], blocks(words)[:, RANK], 0)
    return on_each_rank(chain, blocks(words), *rows), expected


def seconds(run, expected):
    start = time.perf_counter()
    values = run()
    elapsed = time.perf_counter() - start
    np.testing.assert_array_equal(values, expected.reshape(-1))
    return elapsed


def main():
    # Without NVLink among all ranks, XLA runs a ragged one only if it may use sends and receives.
    os.environ["XLA_FLAGS"] = "--xla_gpu_allow_ragged_all_to_all_nccl_send_recv_fallback=true"
    join("cuda")
    seconds(*dense(10, 1))
    seconds(*ragged(127, 1))
    times = {}
    for kind in (dense, ragged) if "--time" in sys.argv else ():
        for size in (256, 4096):
            chain = kind(size // 4, CALLS + 1)
            rounds = [seconds(*chain) for _ in range(1 + ROUNDS)][1:]
            times[f"{kind.__name__} {size}"] = statistics.median(rounds) * 1e6 / (CALLS + 1)
    jax.distributed.shutdown()
    if RANK == 0:
        os.write(1, f"report: {json.dumps({'us': times, 'jax': jax.__version__})}\n".encode())


if __name__ == "__main__":
    main()
