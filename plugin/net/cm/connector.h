#pragma once

#include "net/cm/route_search.h"
#include "net/transport/verbs/lane.h"

namespace braid {

// The sender's session. It runs the handshake, and opens each of the connection's lanes by the same path: the first
// ones, those that are added later, and replacements.
class Connector final : public Session {
 public:
  Connector(ConnectionManager& owner, const Secret& secret, HostInfo itsHost, int trafficClass)
      : Session(owner, End::kSender, secret, std::move(itsHost)), trafficClass_(trafficClass) {}

  static Task<> run(std::shared_ptr<Connector> self, std::vector<SocketAddress> addresses);

  // Until NCCL takes it, this says whether the peer has closed a connection that is established.
  bool hasLostPeer();
  // Tells the peer that NCCL takes it now.
  void confirm();

  bool openLane(const LaneId& id, bool vital) override;

 private:
  struct Timeouts {
    Duration resolve;  // to retry resolving the peer's address
    Duration probe;    // for a lane to work, at least; and at most, once another has
    Duration all;      // for any lane to work
  };

  Task<> handshake(std::vector<SocketAddress> addresses);
  Task<bool> search(RouteSearch& routeSearch);
  Timeouts handshakeTimeouts(const RouteSearch& routeSearch, size_t tried) const;
  void agreeOnTcp(const std::string& reason) const;
  Task<> followFirstStream(RouteSearch& routeSearch);
  Pair firstStreamsPair() const;
  Task<> openNearerControlLane(std::vector<RouteSearch::Found>& found);
  Task<> commitRoutes(std::vector<RouteSearch::Found> found);
  static Task<> openLater(std::shared_ptr<Connector> self, LaneId id, bool vital, bool isNew);

  Task<> openLanes(std::vector<LaneAttempt*> attempts, Timeouts timeouts);
  Task<> openStreams(LaneAttempt& attempt, Timeouts timeouts, Time& deadline);
  Task<> addStream(LaneAttempt& attempt, uint32_t index, Duration patience, Time& deadline);
  Task<tcp::Socket> openStream(const LaneAttempt& attempt, uint32_t lane, const Time& deadline);
  Task<> openQueuePairs(Channel& channel, std::vector<LaneAttempt*> attempts, Timeouts timeouts);
  Task<> probe(LaneAttempt& attempt, verbs::VerbsLanes lanes, verbs::Path path, const LaneReply::ForRoute& reply,
               Timeouts timeouts, Time& deadline);
  uint8_t classFor(int variable, int most) const;

  const int trafficClass_;
  std::optional<Channel> firstStream_;
  StreamPath firstPath_;
  std::vector<StreamPath> paths_;  // of the routes
  uint64_t flowLabels_ = 0;
};

}  // namespace braid
