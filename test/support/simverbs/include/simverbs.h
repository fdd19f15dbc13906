// The counters and faults of the simulated libibverbs, for programs that run on it. See docs/contributing/simulator.md.
#pragma once

#include <dlfcn.h>

#include <cstdint>
#include <optional>
#include <string>

namespace braid::sim {

// One port's activity in this process, since the process began.
struct Counters {
  uint64_t sendDoorbells;     // calls of ibv_post_send
  uint64_t recvDoorbells;     // calls of ibv_post_recv and ibv_post_srq_recv
  uint64_t sendRequests;      // work requests accepted by ibv_post_send
  uint64_t recvRequests;      // work requests accepted by those two
  uint64_t sendCompletions;   // entries made for send queues, errors included
  uint64_t recvCompletions;   // entries made for receive queues, errors included
  uint64_t errorCompletions;  // entries of either kind with a bad status
  uint64_t bytesWritten;      // payload of this port's acknowledged RDMA writes and sends
  uint64_t bytesReceived;     // payload that peers' writes and sends placed through this port
  uint64_t reads;             // RDMA reads that this port completed
  uint64_t rnrWaits;          // times that a request found no receive posted
  uint64_t registrationsLive;
  uint64_t registrationsTotal;
  uint64_t registrationsRelaxed;  // of the total, those with IBV_ACCESS_RELAXED_ORDERING
  uint64_t registrationsDmaBuf;   // of the total, those from ibv_reg_dmabuf_mr
  uint64_t qpsLive;
  uint64_t qpsTotal;
  uint64_t eceSet;            // successful calls of ibv_set_ece
  uint64_t lastTrafficClass;  // of the last queue pair to reach RTR with a global route header
  uint64_t lastServiceLevel;  // of the last queue pair to reach RTR
  uint64_t cqsLive;
  uint64_t pinnedBytes;    // live regions in whole pages, and the memory of live queues as mlx5 would size it
  uint64_t lastFlowLabel;  // like lastTrafficClass
  // Of bytesWritten, what a bond of two would send by its second member: it deals queue pairs out as they enter INIT.
  uint64_t bytesOnSecondMember;
  uint64_t registrationsDataDirect;  // of those by DMA-BUF
  uint64_t qpModifications;          // calls of ibv_modify_qp
};

// Calls one of the simulator's own functions, which give 0 for success. It never loads the library by its bare name,
// which could be rdma-core's.
template <typename... Arguments>
bool callSimulator(const std::string& path, const char* name, Arguments... arguments) {
  void* library = path.empty() ? dlopen("libibverbs.so.1", RTLD_NOW | RTLD_NOLOAD) : dlopen(path.c_str(), RTLD_NOW);
  if (library == nullptr) return false;
  auto* function = reinterpret_cast<int (*)(Arguments...)>(dlsym(library, name));
  const bool succeeded = function != nullptr && function(arguments...) == 0;
  dlclose(library);
  return succeeded;
}

// The counters of device `sim<port>`. Empty if the process has not loaded the simulator, or it has no such device.
inline std::optional<Counters> readCounters(int port) {
  Counters counters{};
  return callSimulator("", "simverbs_read_counters", port, &counters) ? std::optional(counters) : std::nullopt;
}

// What `simverbs-fault --fabric FABRIC HOST DEVICE ACTION` does. An empty `fabric` is SIMVERBS_FABRIC. A process that
// has not loaded the simulator must give its path as `library`. False without it, or after a line on stderr.
[[nodiscard]] inline bool injectFault(const std::string& host, const std::string& device, const std::string& action,
                                      const std::string& fabric = "", const std::string& library = "") {
  return callSimulator(library, "simverbs_inject_fault", fabric.c_str(), host.c_str(), device.c_str(), action.c_str());
}

}  // namespace braid::sim
