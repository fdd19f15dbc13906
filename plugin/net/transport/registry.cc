#include "net/transport/registry.h"

#include "common/error.h"
#include "net/transport/verbs/nic.h"

namespace braid {

struct MemoryRegistry::Regions final : Memory {
  Regions(std::shared_ptr<MemoryRegistry> owner, const MemoryRange& asked) : registry(std::move(owner)), range(asked) {}
  // This waits for include(), so nothing registers memory that the caller has gone on to free.
  ~Regions() override {
    const std::lock_guard lock(registry->mutex_);
    registry->all_.erase(this);
  }

  bool canWait() const { return !range.onGpu && range.dmaBuf < 0; }

  const std::shared_ptr<MemoryRegistry> registry;
  const MemoryRange range;
  std::vector<std::shared_ptr<const ibv_mr>> held;
};

std::unique_ptr<Memory> MemoryRegistry::add(const MemoryRange& range) {
  auto regions = std::make_unique<Regions>(shared_from_this(), range);
  const verbs::Nic* const firstNic = routes_.front().nic;
  if (firstNic != nullptr || range.onGpu) std::tie(regions->begin, regions->end) = verbs::pagesOf(range);
  if (range.size == 0) {
    regions->end = firstNic != nullptr ? regions->begin : regions->end;
    return regions;
  }
  regions->onGpu = range.onGpu;
  if (range.onGpu) addBounceBuffer(*regions);

  std::unique_lock lock(mutex_);
  for (uint32_t route = 0; route < routes_.size(); ++route) {
    const auto [nic, far, open] = routes_[route];
    if (range.onGpu && (far || nic == nullptr)) regions->bounced |= bit(route);
    if (nic == nullptr) continue;
    regions->keyless &= ~bit(route);
    const bool wanted = has(regions->bounced, route)
                            ? has(bouncing_, route) && regions->bounce
                            : (range.dmaBuf < 0 || nic->hasDmaBuf()) && (open || (!regions->canWait() && !far));
    if (wanted) extend(*regions, route);
  }
  all_.insert(regions.get());
  lock.unlock();
  if (firstNic != nullptr && regions->keyed == 0 && !regions->canWait() && !regions->bounce) {
    throw Error(Fault::kUsage,
                "no route may touch this GPU memory: {} is far from the NIC that NCCL chose, or has no DMA-BUF; repair "
                "that NIC's route, or set BRAID_GPUDIRECT=off",
                firstNic->name());
  }
  return regions;
}

// Staging is prepared now, because nothing may be allocated while NCCL's kernel spins.
void MemoryRegistry::addBounceBuffer(Regions& regions) const {
  const bool essential = routes_.front().nic == nullptr;
  regions.whyNoBounce = "BRAID_FAILOVER is off";
  if (!essential && !failover_) return;
  try {
    regions.bounce = staging_.bounceBuffer({regions.range.data, regions.range.size});
    regions.bounceOffset = reinterpret_cast<uintptr_t>(regions.bounce->hostPages().data()) -
                           reinterpret_cast<uintptr_t>(regions.bounce->devicePages().data());
  } catch (const Error& error) {
    regions.whyNoBounce = error.what();
    if (!essential) return;
    throw Error(Fault::kUsage,
                "it runs over TCP, which cannot reach this GPU memory ({}); give both hosts a working RDMA route, or "
                "set BRAID_GPUDIRECT=off on this one",
                error.what());
  }
}

void MemoryRegistry::include(uint32_t route) {
  const std::lock_guard lock(mutex_);
  if (std::exchange(routes_[route].open, true)) return;
  for (Regions* regions : all_) {
    if (regions->canWait()) extend(*regions, route);
  }
}

void MemoryRegistry::includeBounceBuffers(uint32_t route) {
  const std::lock_guard lock(mutex_);
  if (!routes_[route].far || has(std::exchange(bouncing_, bouncing_ | bit(route)), route)) return;
  for (Regions* regions : all_) {
    if (regions->bounce) extend(*regions, route);
  }
}

// Only the first route's failure is an error, and only while the caller waits and that NIC works.
void MemoryRegistry::extend(Regions& regions, uint32_t route) const {
  verbs::Nic& nic = *routes_[route].nic;
  try {
    regions.held.push_back(has(regions.bounced, route) ? nic.registerBounceBuffer(*regions.bounce)
                                                       : nic.registerPayload(regions.range));
  } catch (const Error& error) {
    if (regions.keyed == 0 && !all_.contains(&regions) && !nic.failed()) throw;
    return log_.warnOnce(text("some buffers will do without {}: {}", nic.name(), error.what()));
  }
  regions.localKeys[route] = regions.held.back()->lkey;
  regions.remoteKeys[route] = regions.held.back()->rkey;
  regions.keyed.fetch_or(bit(route), std::memory_order_release);
}

}  // namespace braid
