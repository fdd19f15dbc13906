// What only the offload engine has: windows and signals from the host, calls in turn on any stream, abort and timeout.
#include <algorithm>

#include "job_rank.h"

namespace braid::job {
namespace {

using namespace std::chrono_literals;

class Joined {
 public:
  explicit Joined(JobRank& self) : self_(self), nccl_(self.join()) {
    succeed(braidCommCreate(&comm, nccl_));
    succeed(braidScheduleFind(&offload_, "offload", comm));
  }

  braidResult_t exchange(const uint8_t* input, uint8_t* output, size_t bytes, CUstream_st* stream) const {
    return braidScheduleRun(offload_, input, output, bytes, kUint8, comm, stream);
  }
  void barrier() const {
    call("ncclAllGather", self_.input, self_.output, size_t{1}, kUint8, nccl_, self_.stream);
    self_.wait();
  }
  void leave() const {
    succeed(braidCommDestroy(comm));
    call("ncclCommDestroy", nccl_);
  }

  braidComm_t comm = nullptr;

 private:
  JobRank& self_;
  ncclComm* nccl_;
  braidSchedule_t offload_ = nullptr;
};

// From a window in host memory to one in the GPU's, for every rank and this one.
int checkPuts(JobRank& self, braidComm_t comm) {
  constexpr size_t kRoom = 300'000;
  enum Signal { kArrived, kConsumed = 63 };
  Bytes source(kRoom);
  int from = 0;
  int to = 0;
  expectRefusal(braidQuiet(comm), "register a window on all ranks first");
  succeed(braidWindowRegister(&from, source.data(), source.size(), comm));
  expectRefusal(braidWindowRegister(&to, self.rank == 1 ? nullptr : self.output, 1, comm),
                self.rank == 1 ? "a window is null" : "rank 1 failed");
  succeed(braidWindowRegister(&to, self.output, kCheckBufferBytes, comm));
  expectRefusal(braidPut(0, to, kCheckBufferBytes, from, 0, 1, comm), "outside window 1");
  expectRefusal(braidPut(self.ranks, to, 0, from, 0, 1, comm), "there is no rank");
  expectRefusal(braidSignal(0, 64, 1, comm), "there is no signal 64");

  uint64_t round = 0;
  for (const size_t bytes : {size_t{1}, size_t{0}, size_t{65'536}, size_t{65'537}, kRoom, size_t{777}}) {
    std::ranges::copy(noise(++round << 10 | self.rank, bytes), source.begin());
    for (int peer = 0; peer < self.ranks; ++peer) {
      succeed(braidWait(peer, kConsumed, round - 1, comm));
      succeed(braidPut(peer, to, self.rank * kRoom, from, 0, bytes, comm));
      succeed(braidSignal(peer, kArrived, round, comm));
    }
    for (int peer = 0; peer < self.ranks; ++peer) {
      succeed(braidWait(peer, kArrived, round, comm));
      require(self.get(self.output + peer * kRoom, bytes) == noise(round << 10 | peer, bytes), "a put is wrong");
      succeed(braidSignal(peer, kConsumed, round, comm));
    }
    succeed(braidQuiet(comm));
  }

  // With no signal and no quiet, the window's end must see these through.
  for (int peer = 0; peer < self.ranks; ++peer) succeed(braidWait(peer, kConsumed, round, comm));
  source.assign(kRoom, static_cast<uint8_t>(self.rank));
  succeed(braidPut((self.rank + 1) % self.ranks, to, 0, from, 0, kRoom, comm));
  constexpr size_t kPiece = 66'000;
  for (size_t at = kRoom * self.ranks; at + kPiece <= kCheckBufferBytes && self.rank == 0; at += kPiece) {
    succeed(braidPut(2, to, at, from, 0, kPiece, comm));  // more than its TxChannel holds
  }
  for (const int window : {to, from}) succeed(braidWindowDeregister(window, comm));
  require(self.get(self.output, kRoom) == Bytes(kRoom, (self.rank + self.ranks - 1) % self.ranks), "a put is lost");
  expectRefusal(braidPut(0, to, 0, from, 0, 1, comm), "window 1 is not registered");
  return static_cast<int>(round) * self.ranks + 1;
}

// An all-to-all undoes another of its size. Only the engine orders the two, which are on different streams.
int checkTurns(JobRank& self, const Joined& joined) {
  const int pairs = isFake() ? 30 : 5000;
  const Bytes original = noise(self.rank, isFake() ? 1 << 20 : kCheckBufferBytes / 2);
  CUstream_st* other = nullptr;
  call("cuStreamCreate", &other, 1U);
  self.put(self.input, original);
  for (int pair = 0; pair < pairs; ++pair) {
    const size_t bytes = 1 + (original.size() / self.ranks - 1) / (1 + pair * 7919 % 4001 * (pair % 50));
    if (pair % 97 == self.rank) std::this_thread::sleep_for(3ms);
    succeed(joined.exchange(self.input, self.output, bytes, other));
    succeed(joined.exchange(self.output, self.input, bytes, self.stream));
  }
  require(self.get(self.input, original.size()) == original, "calls back to back have changed the data");
  call("cuStreamDestroy_v2", other);
  return 2 * pairs;
}

void checkAbort(JobRank& self, const Joined& joined) {
  if (self.rank == 0) {
    const std::jthread watchdog([&] {
      std::this_thread::sleep_for(200ms);
      braidCommAbort(joined.comm);
    });
    joined.exchange(self.input, self.output, 100, self.stream);  // which a slow start makes fail at once
    self.wait();
    expectRefusal(braidWait(1, 9, 1, joined.comm), "was aborted");
  }
  joined.barrier();
  if (self.rank != 0) succeed(braidCommAbort(joined.comm));
  std::this_thread::sleep_for(100ms);
}

}  // namespace

std::string checkOneSided(JobRank& self) {
  const Joined joined(self);
  const int puts = checkPuts(self, joined.comm);
  const int calls = checkTurns(self, joined);
  checkAbort(self, joined);
  joined.leave();

  // This one is left running, as programs do at their exit. A leak checker still finds it reachable.
  static std::array<std::atomic<const Joined*>, 8> kept;
  const Joined& forgotten = *(kept.at(self.rank) = new Joined(self));
  braidDevice* device = nullptr;
  succeed(braidDeviceGet(&device, forgotten.comm));
  return text(R"({{"puts": {}, "calls": {}}})", puts, calls);
}

std::string waitInVain(JobRank& self) {
  const Joined joined(self);
  braidDevice* device = nullptr;
  succeed(braidDeviceGet(&device, joined.comm));
  if (self.rank == 1) expectRefusal(braidWait(0, 3, 1, joined.comm), "signal 3 of rank 0 is still 0");
  self.meet("failed");
  joined.leave();
  return "{}";
}

}  // namespace braid::job
