// Finding the routes of a new connection by trying them.
#pragma once

#include <list>

#include "handshake/call.h"
#include "handshake/supplier.h"

namespace braid {

// Tries pairs of endpoints in rounds. A subclass builds and probes the lanes of its transport.
class RouteSearch {
 public:
  virtual ~RouteSearch() = default;

  // True if there is a route. Throws if there is none because a host ran out of something.
  Task<bool> run();

  // Tells the peer which routes stay, and waits for it to be ready.
  virtual Task<Established<SendLanes>> commit() = 0;

  // Each pair that failed, and why.
  const std::string& failures() const { return failures_; }

 protected:
  struct Trial {
    Pair pair;
    uint32_t lanes = 1;
    std::vector<Ticket> tickets;
    std::unique_ptr<verbs::Bundle> bundle;
    std::vector<tcp::Socket> sockets;
    std::optional<Error> failure;
    bool closed = false;  // it is known to be down, so the connection starts without it, and opens it when it is back
  };

  RouteSearch(Call& call, bool rdma);

  // Gives each trial its lanes, or a failure.
  virtual Task<> attempt(std::vector<Trial*> trials) = 0;
  // Whether the fabric may hash this endpoint's lanes onto different paths.
  virtual bool isHashed(size_t endpoint) const = 0;

  // Dead pairs get all of the probe timeout while nothing works, and a fifth of it after that.
  void startPatience();
  void noteSuccess();
  const Time& patience() const { return patience_; }

  uint32_t lanesFor(Pair pair, size_t routes) const;

  // Ends the search, and lists the chosen routes and then those on standby.
  void settle(Established<SendLanes>& link, Commit& commit);
  void attachSupplier(Established<SendLanes>& link, Envoy::Brief brief, std::vector<Way> ways) const;

  Call& call_;
  std::list<Trial> trials_;
  std::vector<Trial*> chosen_;  // the home route first
  std::vector<Pair> standby_;

 private:
  const Health* knownHealth(Pair pair) const;
  bool isKnownDown(Pair pair) const;
  void record(const Trial& trial);
  void warnOfMismatch() const;
  size_t mostRoutes() const;

  const bool rdma_;
  std::optional<LaneBudget::Share> reserved_;  // until it is known what the connection takes
  const uint32_t mostLanes_;
  Pairing pairing_;
  Time patience_{};
  bool anySuccess_ = false;
  std::string failures_;
  std::optional<Error> shortage_;
};

std::unique_ptr<RouteSearch> searchVerbs(Call& call);
std::unique_ptr<RouteSearch> searchTcp(Call& call);

}  // namespace braid
