// What the tuner chooses between, numbered as NCCL numbers it and named as in its rule files.
#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace braid::tuner {

enum class Op : uint8_t { kBroadcast, kReduce, kAllGather, kReduceScatter, kAllReduce, kAllToAll };
enum class Algorithm : uint8_t { kTree, kRing, kCollNetDirect, kCollNetChain, kNvls, kNvlsTree, kPat };
enum class Protocol : uint8_t { kLl, kLl128, kSimple };

inline constexpr int kOps = 6;
inline constexpr int kTunedOps = 5;  // NCCL never asks about all-to-all
inline constexpr int kAlgorithms = 7;
inline constexpr int kProtocols = 3;
inline constexpr int kMethods = kAlgorithms * kProtocols;
inline constexpr int kMostChannels = 64;

struct Method {
  static constexpr Method at(int index) {
    return {static_cast<Algorithm>(index / kProtocols), static_cast<Protocol>(index % kProtocols)};
  }
  constexpr int index() const { return static_cast<int>(algorithm) * kProtocols + static_cast<int>(protocol); }

  // The others have channels of their own, and NCCL does not hold a tuner's count to them.
  constexpr bool takesChannels() const {
    return algorithm == Algorithm::kTree || algorithm == Algorithm::kRing || algorithm == Algorithm::kPat;
  }

  auto operator<=>(const Method&) const = default;  // NOLINT(modernize-use-nullptr)

  Algorithm algorithm;
  Protocol protocol;
};

// Whether any NCCL has that method for that collective.
bool exists(Op op, Method method);

struct Choice {
  auto operator<=>(const Choice&) const = default;  // NOLINT(modernize-use-nullptr)

  Method method;
  int channels = 0;  // 0 leaves them to NCCL
};

// The channels of a choice that NCCL may be given, or 0. A tuner is not told how many there are, and NCCL does not
// always hold its count to them. It does not for a group of broadcasts, which from 2.28 it asks about as an all-gather.
inline int safeChannels(Op op, Choice choice, bool groupsBroadcasts) {
  const bool unchecked = op == Op::kAllGather && groupsBroadcasts;
  return choice.method.takesChannels() && (choice.channels == 1 || !unchecked) ? choice.channels : 0;
}

// One collective that NCCL asks about.
struct Call {
  Op op;
  uint64_t bytes;
  int pipelined = 1;
  std::optional<bool> registered;  // known from ncclTuner v4
};

// The methods that NCCL can run for a call, and what it thinks of them.
struct Offer {
  Offer() { us.fill(-1); }

  bool has(Method method) const { return us[method.index()] >= 0; }
  // Takes the lowest estimate for the favourite, and the first of equals, as NCCL does.
  void rank();

  std::array<float, kMethods> us;   // NCCL's estimates, negative where unavailable
  std::optional<Method> favourite;  // what NCCL would run; unset if the estimates only tell what is available
};

std::string_view nameOf(Op op);
std::string_view nameOf(Algorithm algorithm);
std::string_view nameOf(Protocol protocol);
std::string nameOf(Method method);  // "ring/simple"
std::string nameOf(Choice choice);  // "ring/simple", or "ring/simple on 2 channels"

// These ignore case, spaces, '_' and '-'. For another name they throw an error that lists the right ones.
Op parseOp(std::string_view name);
Algorithm parseAlgorithm(std::string_view name);
Protocol parseProtocol(std::string_view name);

}  // namespace braid::tuner
