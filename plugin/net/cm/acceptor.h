#pragma once

#include "net/cm/session.h"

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
  Task<> askConnector();
  void giveUp(const Error& error);
  bool isSettled() const { return hasSucceeded() || events.isClosed(); }
  void accept(const Commit& agreed);
  void check(const Confirm& confirm) const;

  Task<> onLaneRequest(Channel& channel, const LaneRequest& request) override;
  Task<> acceptQueuePairs(Channel& channel, const LaneRequest& request, LaneReservation& reservation);
  void deliver(const LaneId& id, const std::function<std::unique_ptr<Lane>()>& make);

  std::atomic<bool> listening_{true};
  bool claimed_ = false;
  int firstStreams_ = 0;  // that are open
  int lostStreams_ = 0;
  bool asking_ = false;
  uint32_t controlLaneSerial_ = 0;
};

}  // namespace braid
