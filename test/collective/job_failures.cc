// An offloaded all-to-all whose last rank is late, gone, or never comes. It must end as one of NCCL's would.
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

void exchange(const Rank& self, ncclComm* nccl, braidComm_t braid) {
  if (braid != nullptr) return succeed(braidAllToAll(self.input, self.output, kBytes, kUint8, braid, self.stream));
  call("ncclAlltoAll", self.input, self.output, kBytes, kUint8, nccl, self.stream);
}

void requireRightExchange(const Rank& self, ncclComm* nccl, braidComm_t braid, int ranks) {
  self.put(self.input, Bytes(kBytes * ranks, self.rank));
  exchange(self, nccl, braid);
  for (int peer = 0; peer < ranks; ++peer) {
    require(self.get(self.output + peer * kBytes, kBytes) == Bytes(kBytes, peer), "the exchange is wrong");
  }
}

void endWaitingCall(const Rank& self, ncclComm* nccl, const std::string& how) {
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

}  // namespace

std::string checkFailure(Rank& self, const std::string& how, bool usesApi) {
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
