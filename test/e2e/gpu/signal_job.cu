// signal-job SIGNALS, under mpirun: kernels put and signal through NCCL's GIN, so many times among all ranks. Each
// checks a put's bytes at the moment at which it sees the signal. Then it checks the sums, and gets what it was sent.
#include <mpi.h>
#include <nccl.h>
#if NCCL_VERSION_CODE < 23007
#error "needs NCCL 2.30.7 or later"
#endif
#include <nccl_device.h>

#include <cstdio>
#include <cstdlib>

namespace {

// A block has a GIN context, and for each peer one warp that sends and one that receives. Odd blocks signal at an
// address in the window.
constexpr int kBlocks = 4;
constexpr int kMostRanks = 8;
constexpr uint64_t kSlots = 32;
constexpr uint64_t kCreditEvery = kSlots / 2;
constexpr size_t kSlotWords = 16 << 10;

struct Stream {
  uint64_t signal;
  uint64_t out[kSlots][kSlotWords];
  uint64_t in[kSlots][kSlotWords];
};

struct Tally {
  unsigned long long stale;
  unsigned long long wrongSums;
  unsigned long long bytes;
};

void require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "JobError: %s\n", what);
  std::_Exit(1);
}
#define CALL(call) require(static_cast<int>(call) == 0, #call)

// Most are one value, which needs no source. Some are a token, and a few are too large to travel with their record.
__device__ size_t wordsIn(uint64_t round) {
  return round % 8192 == 5 ? kSlotWords : round % 256 == 7 ? 896 : round % 8 == 3 ? 5 : 1;
}

__device__ uint64_t wordOf(int origin, int target, uint64_t round, size_t index) {
  return (round + 1) << 32 | index << 16 | blockIdx.x << 8 | origin << 4 | target;
}

struct Warp {
  __device__ size_t offsetOf(int rank, const void* field) const {
    return (blockIdx.x * ranks + rank) * sizeof(Stream) +
           (static_cast<const char*>(field) - reinterpret_cast<char*>(&own));
  }

  __device__ void send(uint64_t rounds) const {
    uint64_t bytes = 0;
    for (uint64_t round = 0; round < rounds; ++round) {
      if (round >= kSlots) gin.waitSignal(ncclCoopWarp(), ranks + peer, (round - kSlots) / kCreditEvery + 1);
      const size_t words = wordsIn(round);
      uint64_t* const from = own.out[round % kSlots];
      for (size_t index = lane; index < words; index += warpSize) from[index] = wordOf(rank, peer, round, index);
      __threadfence_system();
      __syncwarp();
      if (lane != 0) continue;
      const size_t to = offsetOf(rank, own.in[round % kSlots]);
      const auto put = [&](auto signal) {
        words == 1 ? gin.putValue(team, peer, window, to, *from, signal)
                   : gin.put(team, peer, window, to, window, offsetOf(peer, from), words * sizeof *from, signal);
      };
      atAddress ? put(ncclGin_VASignalInc{window, offsetOf(rank, &own.signal)})
                : put(ncclGin_SignalInc{static_cast<ncclGinSignal_t>(rank)});
      bytes += words * sizeof *from;
    }
    atomicAdd(&tally.bytes, bytes);
  }

  __device__ void check(const volatile uint64_t* words, uint64_t round) const {
    for (size_t index = lane; index < wordsIn(round); index += warpSize) {
      if (words[index] != wordOf(peer, rank, round, index)) atomicAdd(&tally.stale, 1);
    }
  }

  __device__ uint64_t signalled() const {
    return atAddress ? gin.readSignal(window, offsetOf(peer, &own.signal)) : gin.readSignal(peer);
  }

  __device__ void receive(uint64_t rounds) const {
    for (uint64_t round = 0; round < rounds; ++round) {
      while (signalled() <= round) continue;
      check(own.in[round % kSlots], round);
      __syncwarp();
      if (lane == 0 && (round + 1) % kCreditEvery == 0)
        gin.signal(team, peer, ncclGin_SignalInc{static_cast<ncclGinSignal_t>(ranks + rank)});
    }
  }

  // The peer's last source, into a slot that has held other values.
  __device__ void getLast(uint64_t rounds) const {
    const uint64_t last = rounds - 1;
    uint64_t* const to = own.in[rounds % kSlots];
    if (lane == 0) {
      gin.get(team, peer, window, offsetOf(rank, own.out[last % kSlots]), window, offsetOf(peer, to), sizeof own.in[0]);
    }
    gin.flush(ncclCoopWarp());
    check(to, last);
  }

  const ncclGin gin;
  const ncclTeam team;
  ncclWindow_t window;
  Stream& own;
  Tally& tally;
  int rank;
  int ranks;
  int peer;
  int lane = threadIdx.x % warpSize;
  bool atAddress = blockIdx.x % 2 != 0;
};

__global__ void exchange(ncclDevComm comm, ncclWindow_t window, Stream* streams, Tally* tally, uint64_t rounds) {
  const int peer = threadIdx.x / warpSize / 2;
  const bool sends = threadIdx.x / warpSize % 2 == 0;
  const ncclGin gin(comm, blockIdx.x);
  const Warp warp{gin,    ncclTeamWorld(comm), window,      streams[blockIdx.x * comm.nRanks + peer],
                  *tally, comm.rank,           comm.nRanks, peer};
  sends ? warp.send(rounds) : warp.receive(rounds);
  if (!sends) warp.getLast(rounds);
  ncclGinBarrierSession<ncclCoopCta> barrier(ncclCoopCta(), gin, ncclTeamTagWorld(), blockIdx.x);
  barrier.sync(ncclCoopCta(), cuda::memory_order_acq_rel, ncclGinFenceLevel::Put);
  if (!sends && (warp.signalled() != rounds || gin.readSignal(comm.nRanks + peer) != rounds / kCreditEvery))
    atomicAdd(&tally->wrongSums, 1);
}

}  // namespace

int main(int argc, char** argv) {
  int rank = 0;
  int ranks = 0;
  CALL(MPI_Init(&argc, &argv));
  CALL(MPI_Comm_rank(MPI_COMM_WORLD, &rank));
  CALL(MPI_Comm_size(MPI_COMM_WORLD, &ranks));
  require(argc == 2 && ranks <= kMostRanks, "give a count of signals, and at most 8 ranks");
  const uint64_t streamCount = uint64_t{kBlocks} * ranks * ranks;
  const uint64_t rounds = (std::strtoull(argv[1], nullptr, 10) / streamCount / kSlots + 1) * kSlots;

  ncclUniqueId id{};
  if (rank == 0) CALL(ncclGetUniqueId(&id));
  CALL(MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD));
  ncclComm_t comm = nullptr;
  CALL(ncclCommInitRank(&comm, ranks, id, rank));

  const size_t bytes = sizeof(Stream) * kBlocks * ranks;
  void* streams = nullptr;
  Tally* tally = nullptr;
  CALL(ncclMemAlloc(&streams, bytes));
  CALL(cudaMemset(streams, 0, bytes));
  CALL(cudaMallocHost(&tally, sizeof *tally));
  *tally = {};
  ncclWindow_t window = nullptr;
  CALL(ncclCommWindowRegister(comm, streams, bytes, &window, NCCL_WIN_COLL_SYMMETRIC));
  ncclDevCommRequirements needs = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
  needs.ginConnectionType = NCCL_GIN_CONNECTION_FULL;
  needs.ginContextCount = needs.worldGinBarrierCount = kBlocks;
  needs.ginSignalCount = 2 * ranks;
  ncclDevComm device{};
  CALL(ncclDevCommCreate(comm, &needs, &device));
  CALL(cudaDeviceSynchronize());
  CALL(MPI_Barrier(MPI_COMM_WORLD));

  const double start = MPI_Wtime();
  exchange<<<kBlocks, 64 * ranks>>>(device, window, static_cast<Stream*>(streams), tally, rounds);
  CALL(cudaDeviceSynchronize());
  Tally all{};
  CALL(MPI_Allreduce(tally, &all, 3, MPI_UNSIGNED_LONG_LONG, MPI_SUM, MPI_COMM_WORLD));
  if (rank == 0) {
    std::printf(
        "report: {\"signals\": %lu, \"stale\": %llu, \"wrong_sums\": %llu, \"bytes\": %llu, \"seconds\": %.1f}\n",
        rounds * streamCount, all.stale, all.wrongSums, all.bytes, MPI_Wtime() - start);
  }
  CALL(ncclDevCommDestroy(comm, &device));
  CALL(ncclCommWindowDeregister(comm, window));
  CALL(ncclCommDestroy(comm));
  CALL(MPI_Finalize());
}
