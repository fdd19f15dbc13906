#include "abi/profiler_events.h"

#include <infiniband/verbs.h>
#include <nccl/profiler.h>

namespace braid::nccl {
namespace {

constexpr int64_t kDescriptionVersion = 1;

// A message may take several lanes, so its event names no queue pair and no socket.
class NcclProfiler final : public telemetry::Profiler {
 public:
  explicit NcclProfiler(ncclProfilerCallback_t callback) : callback_(callback) {}

  void* start(void* parent, const Event& event) const override {
    const bool sends = event.direction == telemetry::Direction::kSend;
    if (!event.rdma) {
      ncclProfilerNetSockDescr_v1_t description{ncclProfileSocket,
                                                {.fd = -1, .op = sends ? 0 : 1, .length = event.bytes}};
      return startAs(NCCL_PROFILER_NET_TYPE_SOCK, parent, &description);
    }
    ncclProfilerNetIbDescr_v1_t description{
        ncclProfileQp,
        {.device = static_cast<int>(event.rail),
         .wr_id = event.request,
         .opcode = sends ? int{IBV_WR_RDMA_WRITE_WITH_IMM} : int{IBV_WC_RECV_RDMA_WITH_IMM},
         .qpNum = 0,
         .length = event.bytes}};
    return startAs(NCCL_PROFILER_NET_TYPE_IB, parent, &description);
  }

  void stop(void* started) const override { callback_(&started, ncclProfilerNetEventStop, nullptr, 0, nullptr); }

 private:
  // NCCL leaves the handle alone unless a profiler wants the event.
  void* startAs(int64_t type, void* parent, void* description) const {
    void* started = nullptr;
    const ncclResult_t result =
        callback_(&started, ncclProfilerNetEventStart, parent, type | kDescriptionVersion, description);
    return result == ncclSuccess ? started : nullptr;
  }

  const ncclProfilerCallback_t callback_;
};

}  // namespace

std::shared_ptr<const telemetry::Profiler> makeProfiler(ncclProfilerCallback_t callback) {
  return std::make_shared<NcclProfiler>(callback);
}

}  // namespace braid::nccl
