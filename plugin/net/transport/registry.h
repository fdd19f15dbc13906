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

  // Where the first route has no NIC, GPU memory is always staged.
  MemoryRegistry(std::vector<RouteNic> routes, gpu::Staging& staging, Log& log)
      : staging_(staging), log_(log), routes_(std::move(routes)), isStaging_(routes_.front().nic == nullptr) {}

  gpu::Staging& staging() const { return staging_; }
  // This is for a connection with no failover, before its first registration.
  void forgoStaging() { forgone_ = true; }

  // Host memory is registered on the routes that are open. GPU memory cannot wait for the others, since NCCL closes its
  // descriptor, so it is registered on all that may touch it.
  std::unique_ptr<Memory> add(const MemoryRange& range);
  // Registers all host memory, now and in future, on a route that is about to open. It may block.
  void include(uint32_t route);

  // Whether the fallback may open now. It may at once for host memory, and otherwise once staging has started.
  bool admitFallback();

  // The rest is for the StagingGate.
  bool takeFallbackRequest() { return fallbackAsked_.exchange(false); }
  bool holdsGpuMemory() const { return gpuRegions_ != 0; }
  bool isStaging() const { return isStaging_; }
  bool stagesOn(RouteMask far) const { return (far & ~bouncing_) == 0; }
  // These three may block, and run one at a time. Letting go of what they return may wait for NCCL's kernel.
  // This also registers the bounce buffers on the `far` routes. Unless it is `essential`, it does nothing where staging
  // could harm the job.
  std::shared_ptr<void> startStaging(RouteMask far, bool essential);
  // Withdraws the keys. Messages that have them may go on using them.
  void stopStaging();
  // Returns the registrations, the pages and the CUDA context.
  std::shared_ptr<void> releaseStaging();

 private:
  struct Regions;

  void addBounceBuffer(Regions& regions) const;
  void stage(Regions& regions) const;
  void extend(Regions& regions, uint32_t route) const;

  gpu::Staging& staging_;
  Log& log_;
  bool forgone_ = false;

  std::mutex mutex_;  // never held in a call to CUDA, which may wait for NCCL's kernel
  std::vector<RouteNic> routes_;
  std::set<Regions*> all_;
  std::atomic<RouteMask> bouncing_ = 0;

  std::mutex admissionMutex_;  // makes a fallback's admission and the first GPU memory see each other
  std::atomic<size_t> gpuRegions_ = 0;
  std::atomic<bool> isStaging_;
  std::atomic<bool> fallbackAsked_ = false;
};

}  // namespace braid
