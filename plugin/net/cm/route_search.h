#pragma once

#include <list>

#include "net/cm/session.h"

namespace braid {

// Some lanes of one route that the Connector is to open, and what comes of that.
struct LaneAttempt {
  Pair pair;
  LaneId first;  // its `route` is known only after the Commit
  uint32_t count = 1;
  bool vital = false;
  StreamPath path;  // for TCP

  std::vector<std::unique_ptr<Lane>> lanes;  // from the first on; a later one may be null
  std::optional<Error> failure;
  bool blamesRoute = false;
};

// Finds a new connection's routes of one kind, by trying pairs of endpoints in rounds, and sets the terms on which it
// uses them. The Connector does the trying.
class RouteSearch {
 public:
  struct Found {
    Pair pair;
    RouteConfig config;
    StreamPath path;
    std::vector<std::unique_ptr<Lane>> lanes;
  };

  // Says in the connector's HostInfo how many lanes it would open.
  static void askForLanes(Session& session);

  RouteSearch(Session& session, bool rdma);

  // Returns nothing when the search is over. The caller opens the lanes, and records each attempt.
  std::optional<std::vector<LaneAttempt*>> nextRound();
  void record(const LaneAttempt& attempt);
  bool hasTriedAny() const { return !failures_.empty() || hasOpenRoute_; }
  bool hasRoute() const { return !chosen_.empty(); }
  bool hasOpenRoute() const { return hasOpenRoute_; }
  // Lists each pair that failed, and why.
  const std::string& failures() const { return failures_; }

  // Ends the rounds, and returns whether there is a route. Throws if there is none because a host ran out of something.
  bool finish();
  // Adds a route that no round has proposed. The caller opens its lanes.
  LaneAttempt& addRoute(Pair pair, const StreamPath& path);
  // Returns the routes that were found, the primary one first, and then those on standby.
  std::vector<Found> takeRoutes();
  // Appends an RDMA connection's TCP routes. The first stream has joined `first`, by `firstPath`.
  void addFallbacks(std::vector<Found>& routes, Pair first, const StreamPath& firstPath) const;

  // For hosts whose RDMA ports make no pair.
  std::string describeIncompatiblePorts() const;

 private:
  size_t mostRoutes() const;
  const RouteHealth* knownHealth(Pair pair) const;
  bool isKnownDown(Pair pair) const;
  LaneAttempt& addAttempt(Pair pair, size_t routes);
  StreamPath pathOf(Pair pair) const;
  bool hasFixedRate(Pair pair) const;
  RouteRole roleOf(Pair pair, bool onStandby) const;
  RouteConfig configOf(Pair pair, RouteRole role, size_t routes) const;
  void warnOfDifferences() const;

  Session& session_;
  const Host& host_;
  const HostInfo& mine_;
  const HostInfo& theirs_;
  const bool rdma_;
  const uint32_t mostLanes_;
  Pairing pairing_;
  size_t widestRound_ = 0;
  std::list<LaneAttempt> attempts_;
  std::vector<LaneAttempt*> chosen_;
  bool hasOpenRoute_ = false;
  std::string failures_;
  std::optional<Error> shortage_;
};

}  // namespace braid
