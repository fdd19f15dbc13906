#pragma once

#include "net/cm/session.h"
#include "net/transport/verbs/lane.h"

namespace braid {

// The receiver's session. It starts with NCCL's `listen`, admits one peer, and takes the lanes that the peer opens.
class Acceptor final : public Session {
 public:
  Acceptor(ConnectionManager& owner, const Secret& secret, HostInfo itsHost)
      : Session(owner, End::kReceiver, secret, std::move(itsHost)) {}

  // Any thread may call this. It ends a handshake that only waits for the peer's NCCL.
  void stopListening() { listening_ = false; }
  bool isListening() const override { return listening_; }

  bool openLane(const LaneId& /*id*/, bool /*vital*/) override { return false; }

 private:
  Task<> onFirstStream(tcp::Socket socket) override;
  Task<> handshake(Channel& channel);
  void accept(Commit agreed, const Address& reached);
  Pair checked(Pair connectors) const;

  Task<> onLaneRequest(Channel& channel, LaneRequest& request) override;
  Task<> acceptQueuePairs(Channel& channel, const LaneRequest& request);
  Task<verbs::VerbsLanes> connectQueuePairs(const LaneRequest& request, const LaneRequest::OnRoute& asked,
                                            LaneReply::ForRoute& reply);
  LaneId idOf(const LaneRequest::OnRoute& asked) const;
  void deliver(const LaneRequest::OnRoute& asked, uint32_t lane, const std::function<std::unique_ptr<Lane>()>& make);

  std::atomic<bool> listening_{true};
  bool claimed_ = false;
  std::map<std::tuple<Pair, uint32_t>, std::unique_ptr<Lane>> uncommitted_;  // by route and lane
};

}  // namespace braid
