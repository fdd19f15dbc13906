// One rank's network transport, as NCCL's proxy uses it. Errors are thrown, and null means "later".
#pragma once

#include <simnetwork.h>

#include <array>
#include <functional>
#include <map>
#include <string>
#include <utility>
#include <vector>

namespace braid {
class Engine;
}

namespace braid::fabric {

using sim::Nanoseconds;
using Variables = std::map<std::string, std::string, std::less<>>;

// Where a rank runs.
struct Seat {
  int host = 0;
  std::vector<int> nics{0};   // those that it can see, in ascending order
  std::vector<int> homes{0};  // those that NCCL chose for it; channels take them in turn

  int homeOf(int channel) const { return homes[channel % homes.size()]; }
};

struct Placement {
  std::vector<Seat> seats;  // by rank
  int nicsPerRootPort = 2;
};

struct Buffer {
  std::byte* data;
  size_t size;
  int tag;
  void* memory;
};

class Plugin {
 public:
  using Handle = std::array<std::byte, 128>;
  static constexpr size_t kLargestGroup = 8;
  static constexpr size_t kMostRequests = 32;

  virtual ~Plugin() = default;

  virtual void* listen(int nic, Handle& handle) = 0;
  virtual void* connect(int nic, Handle& handle) = 0;
  // Closes the listener once it succeeds.
  virtual void* accept(void* listener) = 0;
  virtual void* registerMemory(void* connection, std::span<std::byte> range) = 0;
  // NCCL's setNetAttr.
  virtual void expect(int peers) = 0;

  virtual void* send(void* connection, const Buffer& message) = 0;
  virtual void* receive(void* connection, std::span<const Buffer> group) = 0;
  virtual bool test(void* request, std::span<int, kLargestGroup> sizes) = 0;
  // Does what a background thread would.
  virtual void step() = 0;
  // Null unless it is Braid.
  virtual Engine* engine() { return nullptr; }

  std::map<int, const sim::Counters*> counters;  // by NIC
  uint64_t warnings = 0;
};

using Plugins = std::vector<std::unique_ptr<Plugin>>;

// Starts a plugin for each rank.
using Side = std::function<Plugins(sim::Network&, const Placement&)>;

// Real engines without threads. Warnings go to stderr, and with `verbose` all else that they log.
Side braidSide(Variables variables, bool verbose);

// The IB transport of an unstripped libnccl, 2.30 or later. It reads the process's environment, and leaves threads and
// devices behind, so give it a process of its own.
Side stockSide(std::string library);

}  // namespace braid::fabric
