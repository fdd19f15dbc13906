#pragma once

#include "net/cm/connection_manager.h"
#include "net/route/connection.h"

namespace braid {

// One end of a connection, as the background thread sees it, from before the handshake until its comm has closed. It
// reaches the other end through the peer's listener, on whichever of its addresses still answers.
//
// Here the `local` of a Pair is always this host's endpoint.
class Session : public Connection, public std::enable_shared_from_this<Session> {
 public:
  // Any thread may call these two. The first throws if the handshake has failed.
  bool isEstablished();
  void fail(const Error& failure);

  // The Listener calls these.
  virtual bool isListening() const { return false; }
  static Task<> serve(std::shared_ptr<Session> self, tcp::Socket socket, bool isFirstStream);

  std::vector<std::unique_ptr<Transport>> makeTransports(const PostedBuffers* posted) final;
  void probePeer(std::vector<ControlMessage> messages) final;
  void onRouteLost(uint32_t route) final;
  void runBlocking(std::function<void()> call) final { manager.loop.spawnBlocking(std::move(call)); }

  bool isRdma(Pair pair) const { return mine.endpoints[pair.local].isRdma(); }
  // Returns null for a route that no connection has had.
  const RouteHealth* knownHealth(Pair pair) const;
  // Returns what both ends need to know of a route, which is closed and on standby.
  RouteConfig configOf(Pair pair) const;
  std::optional<std::string> whyNoPath(Pair pair) const;

  ConnectionManager& manager;
  HostInfo mine;
  HostInfo theirs;

 protected:
  // Lanes that have been taken out of the budget. Those that are not kept go back when this does.
  class LaneReservation {
   public:
    // Takes as many of the `count` from `first` on as can be spared. A `vital` first one always can.
    LaneReservation(Session& session, const LaneId& first, uint32_t count, bool vital, bool asked);
    ~LaneReservation();
    LaneReservation(const LaneReservation&) = delete;
    LaneReservation& operator=(const LaneReservation&) = delete;

    uint32_t lanes() const { return lanes_; }
    bool isReplacement() const { return added_ == 0; }
    void keep(size_t lanes) { added_ &= ~((bit(lanes) - 1) << first_.lane); }

   private:
    Session& session_;
    const LaneId first_;
    uint32_t lanes_ = 0;
    uint32_t added_ = 0;
  };

  Session(ConnectionManager& owner, End end, const Secret& secret, HostInfo itsHost)
      : manager(owner), mine(std::move(itsHost)), end_(end), secret_(secret) {}

  virtual Task<> onFirstStream(tcp::Socket socket);
  virtual Task<> onLaneRequest(Channel& channel, const LaneRequest& request);
  virtual Confirm confirmation() const { return {}; }

  // The first stream has the peer at the address `reached`.
  void meet(HostInfo introduced, const Address& reached);
  // Fixes the connection's routes, once `routes` has their configurations.
  void commit(std::vector<Pair> pairs);
  bool isCommitted() const { return !pairs_.empty(); }
  // The first stream becomes the keepalive of an RDMA connection, or the control lane of a TCP one.
  void handOver(tcp::Socket firstStream, const Confirm& confirm);
  // Ends a handshake that has failed.
  void abandon(const Error& failure);
  void setEstablished();
  bool hasSucceeded() const { return established_; }

  // Both may block.
  verbs::PortAddress locate(uint32_t route) const { return manager.host.locate(pairs_[route].local); }
  verbs::VerbsLanes makeQueuePairs(const LaneId& first, uint32_t count);
  void onOpened(const LaneId& first);
  // Throws while the route is a fallback that GPU memory may not take yet.
  void requireStaging(uint32_t route);
  // How long an attempt retries resolving a RoCE address, as many hosts do at once while a job starts.
  Duration resolvePatience() const;

  Hello hello() const {
    return {.secret = secret_, .purpose = end_ == End::kSender ? Hello::kToAcceptor : Hello::kToConnector};
  }
  // Returns an admitted stream. Throws a Rejection only if that shows that the peer has gone.
  Task<tcp::Socket> callPeer(Duration patience, bool isProbe = false);
  const std::vector<StreamPath>& listenersPaths() const { return paths_; }
  Task<ProbeReply> askPeer(Probe probe);
  // Every stream that reaches the peer, or fails to, shows whether a later refusal at its address would be the peer's.
  void onReached(const Address& address);
  void onNotReached(const Address& address);

  const End end_;
  const Secret secret_;
  std::vector<Pair> pairs_;  // of the routes

 private:
  Task<tcp::Socket> connectAt(StreamPath path, bool& reached, Time& deadline, std::set<Address>& refusing);
  static Task<> forgetWitness(std::shared_ptr<Session> self, uint32_t route);
  static Task<> runProbe(std::shared_ptr<Session> self, Probe probe);
  uint32_t outageMs() const;
  Time outageStart(uint32_t ageMs) const;
  bool chargeBudget(bool rdma, bool asked);

  bool hasNearLane_ = false;
  bool peerIsLocal_ = false;
  std::vector<StreamPath> paths_;  // to the peer's listener
  // The peer's addresses that worked when last tried. A firewall may refuse any other, so the peer has gone only if all
  // of these refuse. There is always one.
  std::set<Address> witnesses_;
  std::atomic<bool> probing_{false};
  std::atomic<bool> established_{false};

  std::mutex mutex_;
  std::optional<Error> failure_;
  std::array<uint32_t, kMaxRoutes> reserved_{};             // a bit for each lane
  std::array<std::optional<LaneBudget::Share>, 2> shares_;  // for TCP and for RDMA, once each is needed
};

}  // namespace braid
