#pragma once

#include "net/cm/session.h"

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
  // An attempt to open some lanes of one route. Its outcome also goes to the comm, as events.
  struct Opening {
    Opening(std::shared_ptr<Connector> owner, const LaneId& id, uint32_t count, bool isVital, Duration patience);

    bool hasOpened() const { return ended && !failure; }

    const std::shared_ptr<Connector> connector;
    const LaneId first;
    const uint32_t serial;
    const bool vital;
    const Duration timeout;
    const Time startedAt;
    std::optional<LaneReservation> reservation;
    std::optional<Time> sentAt;  // while it waits for the peer's kernel or NIC, which answer however busy the peer is
    bool ended = false;
    std::optional<Error> failure;
  };
  using Openings = std::vector<std::shared_ptr<Opening>>;
  using Lanes = std::vector<std::unique_ptr<Lane>>;

  Task<> handshake(std::vector<SocketAddress> addresses);
  Task<> openFirstStream(std::vector<StreamPath> paths, Duration patience);
  Task<> introduce(Channel& channel, const StreamPath& path);
  Pair pairOf(const tcp::Socket& stream, const StreamPath& path) const;
  Task<Openings> openFirstRoutes(Duration timeout);
  void startRoutes(RouteMask wave, Duration timeout, Openings& openings);
  Time overdueAt(const Opening& opening, std::optional<Time> firstOpenedAt) const;
  Task<> awaitNews(Time deadline);
  bool isKnownDown(uint32_t route) const;
  bool canWaitForRoute() const;
  [[noreturn]] void throwNoRoute(const Openings& openings) const;
  Task<> settleFirstStream(const Openings& openings);
  Confirm confirmation() const override { return confirm_.load(); }

  std::shared_ptr<Opening> start(const LaneId& first, uint32_t count, bool vital, Duration timeout);
  Task<> open(std::shared_ptr<Opening> opening);
  void setSent(Opening& opening, bool sent);
  LaneRequest requestFor(const Opening& opening) const;
  StreamPath pathOf(Pair pair) const;
  Task<Lanes> openStream(Opening& opening);
  Task<Lanes> openQueuePairs(Opening& opening);
  Task<> probe(Opening& opening, const verbs::VerbsLanes& lanes, const verbs::Path& path);
  uint8_t classFor(int variable, int most) const;

  const int trafficClass_;
  Pair firstPair_;  // that the first stream joined when the routes were planned
  std::optional<Dialer::Winner> firstStream_;
  Duration firstStreamsRtt_{};
  uint32_t controlRoute_ = 0;
  std::atomic<Confirm> confirm_{};
  std::atomic<uint32_t> openings_{0};
  bool news_ = false;  // of an Opening
  uint64_t flowLabels_ = 0;
};

}  // namespace braid
