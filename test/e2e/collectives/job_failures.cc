// Offloaded calls that could wait for ever: a rank is late or gone, or has another order. Each must end as NCCL's
// would.
#include <map>

#include "job_rank.h"

namespace braid::job {
namespace {

using namespace std::chrono_literals;

constexpr size_t kBytes = 1000;
constexpr int kRemoteError = 6;

int asyncErrorOf(ncclComm* nccl) {
  int state = 0;
  call("ncclCommGetAsyncError", nccl, &state);
  return state;
}

void exchange(const JobRank& self, ncclComm* nccl, braidComm_t braid) {
  if (braid != nullptr) return succeed(braidAllToAll(self.input, self.output, kBytes, kUint8, braid, self.stream));
  call("ncclAlltoAll", self.input, self.output, kBytes, kUint8, nccl, self.stream);
}

void requireRightExchange(const JobRank& self, ncclComm* nccl, braidComm_t braid, int ranks) {
  self.put(self.input, Bytes(kBytes * ranks, self.rank));
  exchange(self, nccl, braid);
  for (int peer = 0; peer < ranks; ++peer) {
    require(self.get(self.output + peer * kBytes, kBytes) == Bytes(kBytes, peer), "the exchange is wrong");
  }
}

void endWaitingCall(const JobRank& self, ncclComm* nccl, const std::string& how) {
  if (how == "death") {
    while (asyncErrorOf(nccl) == 0) std::this_thread::sleep_for(10ms);
    require(asyncErrorOf(nccl) == kRemoteError, "the error is not the peer's");
  }
  std::this_thread::sleep_for(300ms);
  require(attempt("cuStreamQuery", self.stream) != 0, "the stream went on without the call's data");
  int last = self.ranks - 1;
  ncclComm* child = nullptr;
  if (how == "revoke") call("ncclCommRevoke", nccl, 0);
  if (how == "shrink") call("ncclCommShrink", nccl, &last, 1, &child, nullptr, 1);
  if (how == "abort" || how == "death") call("ncclCommAbort", nccl);
  self.wait();
  if (how == "revoke") {
    require(attempt("ncclAlltoAll", self.input, self.output, kBytes, kUint8, nccl, self.stream) != 0,
            "a revoked communicator took a call");
  }
  if (child != nullptr) {
    requireRightExchange(self, child, nullptr, last);
    call("ncclCommDestroy", child);
  }
  if (how == "revoke" || how == "shrink") call("ncclCommAbort", nccl);
}

// Odd ranks name them in the other order.
void makeTogether(JobRank& self) {
  const std::array ids{self.newId(), self.newId()};
  std::array<ncclComm*, 2> comms{};
  call("ncclGroupStart");
  for (const int which : {self.rank % 2, 1 - self.rank % 2}) {
    call("ncclCommInitRankConfig", &comms[which], self.ranks, ids[which], self.rank, nullptr);
  }
  call("ncclGroupEnd");
  for (ncclComm* comm : comms) requireRightExchange(self, comm, nullptr, self.ranks);
  for (ncclComm* comm : comms) call("ncclCommDestroy", comm);
}

// For NCCL_COMM_SPLIT_SHARE_RESOURCES=1.
void abortTogether(JobRank& self) {
  ncclComm* const parent = self.join();
  ncclComm* const child = self.split(parent, self.ranks);
  requireRightExchange(self, child, nullptr, self.ranks);
  if (self.rank == 0) {
    exchange(self, child, nullptr);
    call("ncclCommAbort", parent);
    self.wait();
  }
  self.meet("ended");
  if (self.rank != 0) call("ncclCommAbort", parent);
  call("ncclCommAbort", child);
}

// Of two ranks. The healthy communicator's share of a group must run, whatever becomes of the other's.
void failApart(JobRank& self) {
  ncclComm* const healthy = self.join();
  ncclComm* const broken = self.join();
  requireRightExchange(self, broken, nullptr, self.ranks);
  self.put(self.input, Bytes(2 * kBytes, 10 + self.rank));
  self.meet("warm");
  CUstream_st* stuck = nullptr;
  call("cuStreamCreate", &stuck, 1U);
  uint8_t* const spare = self.output + 2 * kBytes;
  if (self.rank == 0) call("ncclRecv", spare, kBytes, kUint8, 1, broken, stuck);
  self.meet("called");
  if (self.rank == 1) call("ncclCommAbort", broken);
  while (self.rank == 0 && asyncErrorOf(broken) == 0) std::this_thread::sleep_for(10ms);
  call("ncclGroupStart");
  exchange(self, healthy, nullptr);
  if (self.rank == 0) attempt("ncclSend", spare, kBytes, kUint8, 1, broken, stuck);
  call("ncclGroupEnd");
  const int peer = 1 - self.rank;
  require(self.get(self.output + peer * kBytes, kBytes) == Bytes(kBytes, 10 + peer), "the group is half run");
  if (self.rank == 0) call("ncclCommAbort", broken);
  call("ncclCommDestroy", healthy);
  call("cuStreamDestroy_v2", stuck);
}

}  // namespace

// Of two ranks. Rank 1 gets through NCCL's part of the call and no further, so rank 0 waits for it in Braid's.
std::string checkLostChild(JobRank& self, bool splits, bool aborts) {
  ncclComm* const parent = self.join();
  ncclComm* child = nullptr;
  if (self.rank == 0) {
    const std::jthread watchdog([&] {
      self.meet("waiting");
      aborts ? call("ncclCommAbort", parent) : call("ncclCommRevoke", parent, 0);
    });
    const int result = splits ? attempt("ncclCommSplit", parent, 0, 0, &child, nullptr)
                              : attempt("ncclCommShrink", parent, nullptr, 0, &child, nullptr, 0);
    require(result != 0, "a child was made without its peer");
  } else {
    call(splits ? "fakeCommSplit" : "fakeCommShrink", parent, &child);
    call("fakeAwaitCollective", child, 0);
    self.meet("waiting");
  }
  self.meet("ended");
  call("ncclCommAbort", child);
  if (self.rank != 0 || !aborts) call("ncclCommAbort", parent);
  return "{}";
}

std::string checkSeveral(JobRank& self, const std::string& what) {
  const std::map<std::string_view, void (*)(JobRank&)> checks{
      {"made", makeTogether}, {"aborted", abortTogether}, {"failed", failApart}};
  checks.at(what)(self);
  return "{}";
}

std::string checkFailure(JobRank& self, const std::string& how, bool usesApi) {
  ncclComm* const nccl = self.join();
  braidComm_t braid = nullptr;
  if (usesApi) succeed(braidCommCreate(&braid, nccl));
  requireRightExchange(self, nccl, braid, self.ranks);
  self.meet("warm");
  const bool isLast = self.rank == self.ranks - 1;
  if (how == "late") {
    if (isLast) std::this_thread::sleep_for(1500ms);
    requireRightExchange(self, nccl, braid, self.ranks);
    call("ncclCommDestroy", nccl);
  } else if (!isLast) {
    exchange(self, nccl, braid);
    self.meet("called");
    endWaitingCall(self, nccl, how);
    self.meet("ended");
  } else {
    self.meet("called");
    if (how == "death") call("ncclCommAbort", nccl);
    self.meet("ended");
    if (how != "death") call("ncclCommAbort", nccl);
  }
  succeed(braidCommDestroy(braid));
  self.put(self.input, Bytes(8, 42));
  require(self.get(self.input, 8) == Bytes(8, 42), "the GPU no longer works");
  return text(R"({{"ended": "{}"}})", how);
}

}  // namespace braid::job
