#pragma once

#include <mutex>
#include <set>
#include <vector>

#include "common/log.h"
#include "net/transport/memory.h"

namespace braid {
namespace verbs {
class Nic;
}

// Registers one connection's memory with the NICs of its routes. Any thread may call it.
class MemoryRegistry : public std::enable_shared_from_this<MemoryRegistry> {
 public:
  struct RouteNic {
    verbs::Nic* nic = nullptr;  // null if the kernel moves the route's bytes
    bool far = false;           // it must not touch GPU memory
    bool open = false;
  };

  // Without `failover`, GPU memory gets a bounce buffer only if the first route needs one.
  MemoryRegistry(std::vector<RouteNic> routes, gpu::Staging& staging, bool failover, Log& log)
      : staging_(staging), failover_(failover), log_(log), routes_(std::move(routes)) {}

  gpu::Staging& staging() const { return staging_; }

  // Host memory is registered on the routes that are open. GPU memory cannot wait for the others, since NCCL closes its
  // descriptor, so it is registered on all that may touch it.
  std::unique_ptr<Memory> add(const MemoryRange& range);
  // Registers all host memory, now and in future, on a route that is about to open. It may block.
  void include(uint32_t route);
  // Does the same for the bounce buffers, on a route that is far from the GPU.
  void includeBounceBuffers(uint32_t route);

 private:
  struct Regions;

  void addBounceBuffer(Regions& regions) const;
  void extend(Regions& regions, uint32_t route) const;

  gpu::Staging& staging_;
  const bool failover_;
  Log& log_;
  std::mutex mutex_;
  std::vector<RouteNic> routes_;
  RouteMask bouncing_ = 0;
  std::set<Regions*> all_;
};

}  // namespace braid
