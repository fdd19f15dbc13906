#pragma once

#include "net/cm/connection_manager.h"
#include "net/route/connection.h"

namespace braid {

// One end of a connection, as the background thread sees it, from before the handshake until its comm has closed. After
// the handshake it reaches the other end through the peer's listener, on whichever of its addresses still answers.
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
  void registerBounceBuffers(uint32_t route) final;

  bool isRdma(Pair pair) const { return mine.endpoints[pair.local].isRdma(); }
  SharedRoute& sharedRoute(Pair pair) const;
  // Returns what both ends need to know of a route.
  RouteConfig configOf(Pair pair) const;
  // Sets lanes aside for a handshake, in place of any earlier ones, and returns how many extras it has got.
  uint32_t reserveLanes(bool rdma, uint32_t extras, bool asked);

  ConnectionManager& manager;
  HostInfo mine;
  HostInfo theirs;

 protected:
  enum class Booking { kRefused, kNew, kAgain };

  Session(ConnectionManager& owner, End end, const Secret& secret, HostInfo itsHost)
      : manager(owner), mine(std::move(itsHost)), end_(end), secret_(secret) {}

  virtual Task<> onFirstStream(tcp::Socket socket);
  virtual Task<> onLaneRequest(Channel& channel, LaneRequest& request);

  // Fixes the connection's routes, once `routes` has their configurations. The handshake has reached the peer at
  // `reached`.
  void commit(const Commit& agreed, const Address& reached);
  bool isCommitted() const { return !pairs_.empty(); }
  // The first stream becomes the keepalive of an RDMA connection, or the control lane of a TCP one that lacks that.
  void handOver(tcp::Socket firstStream);
  // Ends a handshake that has failed.
  void abandon(const Error& failure);
  void setEstablished() { established_ = true; }
  bool hasSucceeded() const { return established_; }

  // Takes a lane out of the budget. A `vital` one is taken even beyond that.
  Booking book(const LaneId& id, bool vital);
  // Gives back a new one that could not be had.
  void unbook(const LaneId& id);

  verbs::Path pathOf(Pair pair, const LaneRequest& request) const;
  Hello hello() const {
    return {.secret = secret_, .purpose = end_ == End::kSender ? Hello::kToAcceptor : Hello::kToConnector};
  }
  // Returns an admitted stream. Throws a Rejection only if that shows that the peer has gone.
  Task<tcp::Socket> callPeer(Duration patience, bool isProbe = false);

  const End end_;
  const Secret secret_;
  std::vector<Pair> pairs_;  // of the routes

 private:
  struct PeerAddress {
    StreamPath path;
    // An address that no stream has reached may be another host's, as docker0's is, or lie behind a firewall.
    bool trusted = false;
  };

  void listPeerAddresses(const Address& reached);
  Task<tcp::Socket> connectAt(PeerAddress address, Time& deadline, bool& refused);
  static Task<> runProbe(std::shared_ptr<Session> self, Probe probe);
  bool chargeBudget(bool rdma, bool asked = false);

  std::optional<uint32_t> firstStreamsRoute_;  // if that stream is to be the control lane
  std::vector<PeerAddress> addresses_;         // the last to answer first
  std::atomic<bool> probing_{false};
  std::atomic<bool> established_{false};

  std::mutex mutex_;
  std::optional<Error> failure_;
  std::array<uint32_t, kMaxRoutes> booked_{};               // a bit for each lane
  std::array<std::optional<LaneBudget::Share>, 2> shares_;  // for TCP and for RDMA, once each is needed
};

}  // namespace braid
