#pragma once

#include "common/clock.h"
#include "common/nccl_settings.h"
#include "net/transport/verbs/completion_queue.h"
#include "net/transport/verbs/port.h"

namespace braid::verbs {

// What the peer must know to connect to a queue pair.
struct QueuePairInfo {
  uint32_t number = 0;
  uint32_t psn = 0;
  uint32_t hasEce = 0;
  ibv_ece ece{};
};

inline constexpr uint32_t kMaxFlowLabel = (1 << 20) - 1;

// The way from a local port to a remote one.
struct Path {
  ibv_mtu mtu() const { return static_cast<ibv_mtu>(std::min(local.mtu, remote.mtu)); }

  PortAddress local;
  PortAddress remote;
  uint8_t serviceLevel = 0;
  uint8_t trafficClass = 0;
  uint32_t flowLabel = 0;  // RoCE v2 takes its source port from this, or if it is 0, from the queue pair numbers
};

// The life of a reliable connected queue pair, and its place on the NIC's completion queue.
class QueuePair {
 public:
  struct Config {
    uint32_t sends = 1;
    uint32_t receives = 1;
    int remoteAccess = 0;
    bool sendsPayload = false;
  };

  QueuePair(const Port& port, const Config& config, const NcclSettings& nccl);
  ~QueuePair();
  QueuePair(const QueuePair&) = delete;
  QueuePair& operator=(const QueuePair&) = delete;

  // May block for seconds while the kernel resolves the peer. Retries that until `deadline`.
  void connect(const Path& path, const QueuePairInfo& remote, Time deadline);
  // Sends one full-size packet. probed() is true once the peer's NIC has acknowledged it.
  void probe(RemoteAddress scratch, ibv_mtu mtu);
  bool probed();
  // After this the NIC moves nothing more for it, and all that it had completed is in an inbox.
  void stop();
  bool isStopped() const { return stopped_; }

  // After connect(), this holds the ECE options that both ends have.
  const QueuePairInfo& info() const { return info_; }
  const Port& port() const { return port_; }
  ibv_qp* get() const { return queuePair_.get(); }

  const std::shared_ptr<CompletionQueue> completions;
  CompletionQueue::Member member;

 private:
  void enterInit(const Config& config);
  bool reset() const;
  void negotiateEce(const QueuePairInfo& remote);
  void queryEce();
  void modify(ibv_qp_attr attributes, int mask, const char* state, Time deadline);

  const Port& port_;
  const NcclSettings& nccl_;
  std::atomic<bool> lastWqeReached_{false};
  Owned<ibv_qp> queuePair_;
  QueuePairInfo info_;
  bool stopped_ = false;
};

}  // namespace braid::verbs
