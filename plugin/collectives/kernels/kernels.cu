// The collective library's kernels. The build embeds kernels.ptx, so run `./dev kernels` after a change here.
#include "arguments.h"

namespace braid::collective {
namespace {

constexpr unsigned kWarp = 32;
constexpr unsigned kAllLanes = 0xffffffff;
constexpr uint64_t kLapBit = uint64_t{1} << 63;

struct alignas(16) Wide {
  uint64_t low;
  uint64_t high;
};

// Past the caches, since the host and NICs write the slots under a running kernel.
template <typename Unit>
__device__ Unit loadFresh(const Unit* from) {
  return *static_cast<const volatile Unit*>(from);
}

__device__ Wide loadFresh(const Wide* from) {
  Wide value;
  asm volatile("ld.volatile.v2.u64 {%0, %1}, [%2];" : "=l"(value.low), "=l"(value.high) : "l"(from) : "memory");
  return value;
}

// If the piece is aligned to Unit, this copies all whole units after the first `done` bytes. Returns the bytes done.
// Each thread keeps four loads in flight, since one block must cover PCIe's latency.
template <typename Unit>
__device__ size_t copyUnits(MemoryPiece piece, size_t done, size_t thread, size_t threads) {
  constexpr int kDepth = 4;
  if ((reinterpret_cast<uintptr_t>(piece.to) | reinterpret_cast<uintptr_t>(piece.from)) % sizeof(Unit) != 0)
    return done;
  const auto* const from = reinterpret_cast<const Unit*>(piece.from);
  auto* const to = reinterpret_cast<Unit*>(piece.to);
  const size_t count = piece.bytes / sizeof(Unit);
#pragma unroll 1
  for (size_t first = done / sizeof(Unit) + thread; first < count; first += kDepth * threads) {
    Unit units[kDepth] = {};
#pragma unroll
    for (int i = 0; i < kDepth; ++i) {
      if (first + i * threads < count) units[i] = loadFresh(from + first + i * threads);
    }
#pragma unroll
    for (int i = 0; i < kDepth; ++i) {
      if (first + i * threads < count) to[first + i * threads] = units[i];
    }
  }
  return count * sizeof(Unit);
}

__device__ __forceinline__ void copyPiece(MemoryPiece piece, size_t thread, size_t threads) {
  size_t done = copyUnits<Wide>(piece, 0, thread, threads);
  done = copyUnits<uint32_t>(piece, done, thread, threads);
  copyUnits<uint8_t>(piece, done, thread, threads);
}

struct Float16 {
  uint16_t bits;
};

struct Bfloat16 {
  uint16_t bits;
};

__device__ Float16 operator+(Float16 a, Float16 b) {
  Float16 total;
  asm("add.rn.f16 %0, %1, %2;" : "=h"(total.bits) : "h"(a.bits), "h"(b.bits));
  return total;
}

// In single precision, and then to the nearest even, since only Hopper can add them as they are.
__device__ Bfloat16 operator+(Bfloat16 a, Bfloat16 b) {
  constexpr uint16_t kNan = 0x7fff;
  const float total = __uint_as_float(uint32_t{a.bits} << 16) + __uint_as_float(uint32_t{b.bits} << 16);
  const uint32_t bits = __float_as_uint(total);
  return {total != total ? kNan : static_cast<uint16_t>((bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
}

__device__ size_t threadInRow() { return size_t{blockIdx.x} * blockDim.x + threadIdx.x; }
__device__ size_t threadsInRow() { return size_t{gridDim.x} * blockDim.x; }

template <typename Number>
__device__ void sumPiece(MemoryPiece piece) {
  const auto* const from = reinterpret_cast<const Number*>(piece.from);
  auto* const to = reinterpret_cast<Number*>(piece.to);
#pragma unroll 1
  for (size_t i = threadInRow(); i < piece.bytes / sizeof(Number); i += threadsInRow()) to[i] = from[i] + to[i];
}

// For one warp, with a lane for each of the commands from `head` on. Waits for some, and returns how many there are.
// Returns 0 once the engine is abandoned.
__device__ unsigned awaitCommands(const ControlBlock* control, const CopyCommand* ring, uint64_t shift, uint64_t head,
                                  MemoryPiece* batch) {
  const uint64_t position = head + threadIdx.x;
  const CopyCommand* const command = ring + (position & ((uint64_t{1} << shift) - 1));
  const uint64_t lap = ~(position >> shift) << 63;
  while (true) {
    const Wide addresses = loadFresh(reinterpret_cast<const Wide*>(command));
    const uint64_t bytes = loadFresh(&command->bytes) ^ lap;
    const uint64_t fault = loadFresh(&control->fault);
    const uint64_t to = addresses.low ^ lap;
    const uint64_t from = addresses.high ^ lap;
    const unsigned unwritten = __ballot_sync(kAllLanes, ((to | from | bytes) & kLapBit) != 0);
    if (__ballot_sync(kAllLanes, fault == ControlBlock::kAbandoned) != 0) return 0;
    if ((unwritten & 1) != 0) continue;
    batch[threadIdx.x] = {reinterpret_cast<std::byte*>(to), reinterpret_cast<const std::byte*>(from), bytes};
    return unwritten == 0 ? kWarp : __ffs(unwritten) - 1;
  }
}

__device__ void storeForHost(uint64_t* word, uint64_t value) { *static_cast<volatile uint64_t*>(word) = value; }

}  // namespace

extern "C" {

// clang-format off
__global__ void copy(const PieceTable table) { copyPiece(table.pieces[blockIdx.y], threadInRow(), threadsInRow()); }
__global__ void sum_i8(const PieceTable table) { sumPiece<uint8_t>(table.pieces[blockIdx.y]); }
__global__ void sum_i32(const PieceTable table) { sumPiece<uint32_t>(table.pieces[blockIdx.y]); }
__global__ void sum_i64(const PieceTable table) { sumPiece<uint64_t>(table.pieces[blockIdx.y]); }
__global__ void sum_f16(const PieceTable table) { sumPiece<Float16>(table.pieces[blockIdx.y]); }
__global__ void sum_f32(const PieceTable table) { sumPiece<float>(table.pieces[blockIdx.y]); }
__global__ void sum_f64(const PieceTable table) { sumPiece<double>(table.pieces[blockIdx.y]); }
__global__ void sum_bf16(const PieceTable table) { sumPiece<Bfloat16>(table.pieces[blockIdx.y]); }
// clang-format on

// Stands for an offloaded call on its stream. It makes its first copies and rings the doorbell. Then, until the call
// ends, its first warp fetches a batch of the workers' commands, and all threads carry them out.
__global__ void __launch_bounds__(ServeArguments::kThreads) serve(const ServeArguments arguments) {
  static_assert(ServeArguments::kMostFirst <= kWarp);
  __shared__ MemoryPiece batch[kWarp];
  __shared__ unsigned batchSize;
  const bool fetches = threadIdx.x < kWarp;
  if (threadIdx.x < arguments.firstCount) {
    const MemoryPiece& piece = arguments.first[threadIdx.x];
    batch[threadIdx.x] = {piece.to, piece.from,
                          piece.bytes};  // as a whole, it would put all of `arguments` on the stack
  }
  if (threadIdx.x == 0) batchSize = arguments.firstCount;

  uint64_t head = 0;
  for (bool hasRung = false;; hasRung = true) {
    __syncthreads();
    const unsigned size = batchSize;
    if (hasRung && size == 0) return;
    bool ends = false;
#pragma unroll 1
    for (unsigned i = 0; i < size; ++i) {
      ends |= batch[i].bytes == 0;
      // Each piece starts at another warp, so that small ones cross PCIe side by side.
      copyPiece(batch[i], (threadIdx.x + i * 9 * kWarp) % ServeArguments::kThreads, ServeArguments::kThreads);
    }
    __syncthreads();
    if (fetches) {
      // Filled slots must be visible before they are reported. A call's last batch fills none.
      if (!ends) __threadfence_system();
      if (hasRung) {
        head += size;
        if (threadIdx.x == 0) storeForHost(&arguments.control->done, head);
      } else {
        if (threadIdx.x == 0) storeForHost(&arguments.control->doorbell, arguments.call);
        head = loadFresh(&arguments.control->done);
      }
      if (!ends) {
        const unsigned fetched = awaitCommands(arguments.control, arguments.ring, arguments.shift, head, batch);
        if (threadIdx.x == 0) batchSize = fetched;
      }
    }
    if (ends) return;
  }
}

}  // extern "C"
}  // namespace braid::collective
