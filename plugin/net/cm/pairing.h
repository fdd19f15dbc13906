// Which of two hosts' endpoints to try together. Only a probe decides whether they reach each other.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "common/address.h"
#include "common/limits.h"
#include "common/topology/rail.h"

namespace braid {

// What an endpoint is to one connection.
enum class Preference : uint8_t {
  kPrimary,    // NCCL chose its rail
  kSecondary,  // it may carry data beside those
  kStandby,    // it may too, but is opened only when a primary route lags, or if nothing else works
  kLast,       // it is used only if nothing else reaches the peer
};

// An endpoint as one host describes it to the other.
struct EndpointInfo {
  std::string label() const { return name + " (" + subnet.address.toString() + ")"; }
  bool isRdma() const { return link != Link::kIp; }

  std::string name;
  Link link = Link::kIp;
  Subnet subnet;
  Preference preference = Preference::kPrimary;
  bool far = false;   // on another PCIe root port than the primary rail
  bool down = false;  // its rail reports no link
  uint16_t port = 0;
  uint16_t lid = 0;
  uint8_t mtu = 0;  // ibv_mtu
};

struct Pair {
  uint32_t local = 0;
  uint32_t remote = 0;

  auto operator<=>(const Pair&) const = default;  // NOLINT(modernize-use-nullptr)
};

// Proposes pairs in rounds, likeliest first, each endpoint once in a round.
class Pairing {
 public:
  using Test = std::function<bool(Pair)>;

  // Pairs that `failedBefore` are proposed only if nothing else works. Beyond `mostRoutes`, pairs stay on standby.
  Pairing(std::span<const EndpointInfo> local, std::span<const EndpointInfo> remote, bool rdma,
          const Test& failedBefore, size_t mostRoutes = kMaxMainRoutes);

  // Empty when the search is over.
  std::vector<Pair> nextRound();
  void prove(Pair pair) { proven_.push_back(pair); }

  // The routes found, the primary rail's first.
  std::vector<Pair> routes() const;

  // Untried pairs that could open beside them later, and those that could only if they fail.
  std::vector<Pair> standby() const;
  std::vector<Pair> spares(std::vector<Pair> taken) const;

 private:
  struct Candidate {
    Pair pair;
    bool lastChoice = false;
    bool sameSubnet = false;
    bool mayStandBy = false;
    bool mayBeSpare = false;
  };

  // Adds untried pairs to `taken`, and returns those.
  std::vector<Pair> extend(std::vector<Pair> taken, bool Candidate::*allowed) const;
  std::vector<Pair> takeDisjoint(bool lastChoice, bool shareRemote);

  std::span<const EndpointInfo> local_;
  const size_t mostRoutes_;
  std::vector<Candidate> untried_;
  std::vector<Pair> proven_;
  std::optional<Pair> secondChance_;
  int rounds_ = 0;
  bool onlyLastChoice_ = false;
};

}  // namespace braid
