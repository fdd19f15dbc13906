// The SIMVERBS_* variables, which docs/contributing/simulator.md describes.
#pragma once

#include <infiniband/verbs.h>

#include <optional>
#include <string>
#include <vector>

#include "system.h"

namespace braid::sim {

constexpr int kMaxPorts = 16;
constexpr size_t kHostNameBytes = 128;
constexpr int kGidTableLength = 32;
constexpr int kMaxGidOffset = kGidTableLength - 4;

enum class Link : uint8_t { kInfiniBand, kRoceIpv4, kRoceIpv6 };

// A nominal speed, as ibv_port_attr encodes it.
struct Speed {
  // Empty if no port has it.
  static std::optional<Speed> of(uint64_t bitsPerSecond);

  uint8_t width;
  uint8_t lane;
  uint64_t bitsPerSecond;
};

struct PortConfig {
  uint64_t bitsPerSecond = 0;  // 0 is unlimited
  Speed speed{};
  Link link = Link::kInfiniBand;
  ibv_mtu mtu = IBV_MTU_4096;
  bool dmaBuf = false;
  bool drops = false;
  bool dataDirect = false;
};

struct Config {
  std::vector<PortConfig> ports;
  std::string fabric;
  std::string host;
  std::string counters;
  int gidOffset = 0;
  bool foreignGids = false;
  bool isolated = false;
  int unresolved = 0;
  std::optional<Time> ackTimeout;
  Time reorder = 0;
  uint64_t seed = 0;
  int maxQp = 0;
  int maxCq = 0;
  int maxCqe = 0;
  uint32_t maxInline = 0;
  uint64_t maxLockedBytes = 0;
  bool srq = false;
  bool lastWqeEvent = true;
  bool needsGrh = false;
  bool ece = false;
  bool bond = false;
  bool oneCard = false;
  bool checksEmptyWrites = false;
  bool silentFlush = false;
  bool gpu = false;
  bool quiet = false;
  bool checksPages = true;  // too slow for thousands of registrations in one process

  // Refuses a bad value or an unknown name.
  static Config fromEnvironment();

  // Says on stderr why a call or a request failed, which hardware leaves its users to guess.
  void explain(const std::string& what) const;
};

// SIMVERBS_FABRIC, or its default.
std::string defaultFabric();

constexpr uint32_t mtuBytes(ibv_mtu mtu) { return 128U << mtu; }
inline std::string deviceName(size_t port) { return "sim" + std::to_string(port); }

}  // namespace braid::sim
