// The FIFO of 128-bit triggers, from many producers to one of Braid's threads. Programs use braid/device.h, which is
// built on it. It compiles for the GPU, from Volta on, and for the host.
//
// This layout is compiled into users' kernels, so it can only grow at the end of braidDevice.
#ifndef BRAID_TRIGGER_H_
#define BRAID_TRIGGER_H_

#include <chrono>
#include <cstdint>
#include <thread>

#ifdef __CUDACC__
#define BRAID_ANYWHERE __host__ __device__ inline
#else
#define BRAID_ANYWHERE inline
#endif

namespace braid {
namespace trigger {

// The top bit of each word tells the ring's lap. So a slot needs no clearing, and a store that is torn is seen to be.
struct alignas(16) Trigger {
  uint64_t first;   // lap:1, kind:2, peer:15, target window:5, source window:5, target offset or signal's index:36
  uint64_t second;  // lap:1, then bytes:27 and source offset:36, or a signal's value:63
};

enum class Kind : uint64_t {
  kPut,
  kSignal,
  kQuiet,
  kWaiting  // asks whether a signal can still come. A source window of 1 says that the time is up.
};

constexpr uint64_t kLapBit = uint64_t{1} << 63;
constexpr int kKindShift = 61;
constexpr int kPeerShift = 46;
constexpr int kTargetShift = 41;
constexpr int kSourceShift = 36;
constexpr int kBytesShift = 36;
constexpr uint64_t kOffsets = uint64_t{1} << 36;
constexpr uint64_t kLongestPut = uint64_t{1} << 26;
constexpr int kWindows = 32;
constexpr int kBadPeer = 0x7fff;  // stands for any argument that does not fit
constexpr int kMostWorkers = 8;
constexpr int kSignals = 64;       // for programs
constexpr int kWordsForRank = 72;  // with Braid's own

// What the consumer writes.
struct Progress {
  uint64_t taken;
  uint64_t quietUpTo;
};

// The producers' end, in their own memory. The pointers lead to pinned memory.
struct alignas(128) Fifo {
  uint64_t head;
  uint64_t takenSeen;  // saves a read across PCIe for each trigger
  Trigger* slots;
  const Progress* progress;
  uint64_t shift;  // there are 1 << shift slots
};

BRAID_ANYWHERE uint64_t lapOf(uint64_t position, uint64_t shift) { return ~(position >> shift) << 63; }

// clang-format off
#ifdef __CUDA_ARCH__
BRAID_ANYWHERE uint64_t look(const uint64_t* word) { return *static_cast<const volatile uint64_t*>(word); }
BRAID_ANYWHERE void note(uint64_t* word, uint64_t value) { *static_cast<volatile uint64_t*>(word) = value; }
BRAID_ANYWHERE uint64_t claim(uint64_t* head) { return atomicAdd(reinterpret_cast<unsigned long long*>(head), 1); }
BRAID_ANYWHERE void fence() { asm volatile("fence.acq_rel.sys;" ::: "memory"); }
BRAID_ANYWHERE void relax() { __nanosleep(64); }
BRAID_ANYWHERE void post(Trigger* slot, uint64_t first, uint64_t second) {
  fence();
  asm volatile("st.relaxed.sys.v2.u64 [%0], {%1, %2};" ::"l"(slot), "l"(first), "l"(second) : "memory");
}
BRAID_ANYWHERE uint64_t nanoseconds() {
  uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}
#else
BRAID_ANYWHERE uint64_t look(const uint64_t* word) { return __atomic_load_n(word, __ATOMIC_ACQUIRE); }
BRAID_ANYWHERE void note(uint64_t* word, uint64_t value) { __atomic_store_n(word, value, __ATOMIC_RELEASE); }
BRAID_ANYWHERE uint64_t claim(uint64_t* head) { return __atomic_fetch_add(head, 1, __ATOMIC_RELAXED); }
BRAID_ANYWHERE void fence() {}  // the loads acquire
BRAID_ANYWHERE void relax() { std::this_thread::yield(); }
BRAID_ANYWHERE void post(Trigger* slot, uint64_t first, uint64_t second) {
  note(&slot->second, second);
  note(&slot->first, first);
}
BRAID_ANYWHERE uint64_t nanoseconds() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}
#endif
// clang-format on

// Waits while the FIFO is full, unless `fault` is set. All that this thread wrote before is visible with the trigger.
// Returns how many triggers the FIFO has been given, up to this one.
BRAID_ANYWHERE uint64_t push(Fifo& fifo, Trigger trigger, const uint64_t* fault) {
  const uint64_t position = claim(&fifo.head);
  const uint64_t slots = uint64_t{1} << fifo.shift;
  uint64_t taken = look(&fifo.takenSeen);
  while (position - taken >= slots) {
    taken = look(&fifo.progress->taken);
    note(&fifo.takenSeen, taken);  // a late thread may set it back, which costs only another look
    if (position - taken < slots) break;
    if (look(fault) != 0) return position + 1;
    relax();
  }
  const uint64_t lap = lapOf(position, fifo.shift);
  post(&fifo.slots[position & (slots - 1)], trigger.first | lap, trigger.second | lap);
  return position + 1;
}

// The workers share the peers by stride, from the next rank on.
BRAID_ANYWHERE int workerFor(int peer, int rank, int ranks, int workers) {
  return (peer - rank - 1 + ranks) % ranks % workers;
}

}  // namespace trigger
}  // namespace braid

struct braidDevice {
  int rank;
  int ranks;
  int workers;
  uint64_t timeoutNs;
  const uint64_t* signals;  // kWordsForRank for each source
  const uint64_t* fault;    // not 0 once the communicator has failed
  braid::trigger::Fifo fifos[braid::trigger::kMostWorkers];
};

#endif  // BRAID_TRIGGER_H_
