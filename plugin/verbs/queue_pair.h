#pragma once

#include "common/clock.h"
#include "common/nccl_settings.h"
#include "verbs/port.h"

namespace braid::verbs {

// What the peer must know to connect to a queue pair.
struct QueuePairInfo {
  uint32_t number = 0;
  uint32_t firstPacket = 0;
  uint32_t hasEce = 0;
  ibv_ece ece{};
};

inline constexpr uint32_t kMaxFlowLabel = (1 << 20) - 1;

// The way from a local port to a remote one.
struct Path {
  int gidIndex = 0;
  Address localGid;
  Address remoteGid;
  uint16_t remoteLid = 0;
  ibv_mtu mtu = IBV_MTU_1024;
  uint8_t serviceLevel = 0;
  uint8_t trafficClass = 0;
  uint32_t flowLabel = 0;  // RoCE v2 takes its source port from this, or if it is 0, from the queue pair numbers
};

// A reliable connected queue pair.
class QueuePair {
 public:
  struct Shape {
    uint32_t sends = 1;
    uint32_t receives = 1;
    int remoteAccess = 0;
    bool sendsPayload = false;
  };

  QueuePair(const Port& port, ibv_cq* completions, ibv_srq* receives, const Shape& shape, const NcclSettings& nccl);

  // May block for seconds while the kernel resolves the peer. Retries that until `deadline`.
  void connect(const Path& path, const QueuePairInfo& remote, Time deadline);

  // After connect(), this holds the ECE options that both ends have.
  const QueuePairInfo& info() const { return info_; }

  // Returns 0 or an error code.
  int send(ibv_send_wr& chain) const;

  // After this, the NIC takes nothing more for it, and the shared receives that it used are in the completion queue.
  void stop() const;
  // And after this, it has finished with what it had taken. Completions that were not polled are lost.
  void reset() const;

  ibv_qp& get() const { return *queuePair_; }

 private:
  void enterInit(const Shape& shape);
  void negotiateEce(const QueuePairInfo& remote);
  void queryEce();
  void modify(ibv_qp_attr attributes, int mask, const char* state, Time deadline);

  const Port* port_;
  const NcclSettings* nccl_;
  std::atomic<bool> lastWqeReached_{false};
  Owned<ibv_qp> queuePair_;
  QueuePairInfo info_;
};

}  // namespace braid::verbs
