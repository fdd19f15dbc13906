// Stands in for the process around a comm that a test has made by hand. It has no background thread.
#pragma once

#include "net/recv_comm.h"
#include "net/send_comm.h"

namespace braid::test {

inline constexpr Generation kFirstGeneration = 1;

// A route on which nothing happens. A test overrides what it needs.
struct IdleTransport : Transport {
  using Transport::Transport;

  void post(uint32_t /*lane*/, std::span<const Slice> /*slices*/) override {}
  void poll(Completions& /*completions*/) override {}
  void catchUp() override {}
  Sequence sendCts(Sequence first, bool /*urgent*/) override { return first; }
  Sequence receiveCts(Sequence next, Sequence /*limit*/, CtsTable& /*table*/) override { return next; }
  void quiesce(Completions& /*completions*/) override { throw std::logic_error("this route has no faults"); }
  bool sendControl(ControlMessage message) override {
    if (message.kind != ControlMessage::kOpened) throw std::logic_error("this route has no faults");
    return true;
  }
  Credit sendCredit(Credit /*credit*/) override { throw std::logic_error("this route has no credit"); }
  void attach(const LaneId& /*id*/, std::unique_ptr<Lane> /*lane*/, Completions& /*completions*/) override {}
  void halt() override {}
  bool hasRoom() const override { return true; }
  bool flush(const std::byte* /*data*/, const Memory& /*memory*/) override { return false; }
  void updateCts(Sequence /*buffer*/, Cts& /*cts*/) override {}
  void requestCts() override {}
  bool sendEager(const EagerMessage& /*message*/) override { return false; }
  EagerProgress advanceEager(bool /*peerHasLeft*/) override { return {}; }
  bool eagerIsReceived() override { return true; }
  AckProgress progress() override { return {}; }
  bool sawLoss() override { return false; }
  void adaptTo(PathKind /*path*/) override {}
  Hangup hangup() override { return Hangup::kNone; }
};

// A connection whose transports and lanes the test supplies.
struct HandMadeConnection final : Connection {
  std::vector<std::unique_ptr<Transport>> makeTransports(const PostedBuffers* posted) override {
    std::vector<std::unique_ptr<Transport>> transports;
    while (transports.size() < routes.size()) transports.push_back(makeTransport(transports.size(), posted));
    return transports;
  }
  bool openLane(const LaneId& id, bool /*vital*/) override {
    askedFor.push_back(id);
    return true;
  }
  void probePeer(std::vector<ControlMessage> /*messages*/) override {}
  void onRouteLost(uint32_t route) override { lost |= bit(route); }
  void runBlocking(std::function<void()> call) override { call(); }

  // As the handshake would.
  void addLane(uint32_t route, uint32_t index, std::unique_ptr<Lane> lane = nullptr) {
    events.push(LaneOpened{{route, index, kFirstGeneration}, std::move(lane)});
  }

  std::function<std::unique_ptr<Transport>(uint32_t route, const PostedBuffers* posted)> makeTransport;
  std::deque<LaneId> askedFor;
  RouteMask lost = 0;
};

class LoneProcess {
 public:
  LoneProcess(const Clock& clock, bool failover) : clock_(clock), settings_{.failover = failover} {}

  // Its memory needs no keys, unless `nics` says otherwise.
  std::shared_ptr<HandMadeConnection> connect(std::vector<RouteConfig> routes,
                                              std::vector<MemoryRegistry::RouteNic> nics = {}) {
    auto connection = std::make_shared<HandMadeConnection>();
    nics.resize(routes.size());
    connection->peer = "peer";
    connection->routes = std::move(routes);
    for (RouteConfig& route : connection->routes) route.generation = kFirstGeneration;
    connection->terms.failover = settings_.failover;
    connection->registry = std::make_shared<MemoryRegistry>(nics, *staging_, log);
    return connection;
  }

  template <typename CommType>
  std::unique_ptr<CommType> start(const std::shared_ptr<Connection>& connection) {
    for (uint32_t route = 0; std::is_same_v<CommType, RecvComm> && route < connection->routes.size(); ++route)
      connection->events.push(ControlArrived{{ControlMessage::kOpened, route, kFirstGeneration}, route});
    auto comm = std::make_unique<CommType>(connection, settings_, clock_, log, publisher_);
    comm->start(nullptr);
    return comm;
  }

  SharedRoute* addRoute(RailLoad& load, double nominalRate, CreditScheduler* credit = nullptr) {
    return &routes_.emplace_back(RouteName{"here to there"}, rail_, nominalRate, load, credit, log);
  }

  Log log{[](Severity /*severity*/, const std::string& /*line*/) {}};

 private:
  const Clock& clock_;
  const Settings settings_;
  const std::unique_ptr<gpu::Staging> staging_ = gpu::Staging::make("");
  telemetry::Publisher publisher_;
  RailStatus rail_;
  std::deque<SharedRoute> routes_;
};

}  // namespace braid::test
