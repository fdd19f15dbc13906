#include "verbs/registry.h"

#include "common/error.h"

namespace braid::verbs {

struct Registry::Regions final : Memory {
  Regions(std::shared_ptr<Registry> owner, const MemoryRange& asked)
      : Memory(asked), registry(std::move(owner)), range(asked) {}

  // It waits for include(), so nothing registers memory that the caller has gone on to free.
  ~Regions() override {
    const std::lock_guard lock(registry->mutex_);
    registry->all_.erase(this);
  }

  bool canWait() const { return !range.onGpu && range.dmaBuf < 0; }

  const std::shared_ptr<Registry> registry;
  const MemoryRange range;
  std::vector<std::shared_ptr<const ibv_mr>> held;
};

Registry::Registry(const Bundles& routes) {
  for (const auto& route : routes) {
    if (route->isOpen()) open_ |= 1U << routes_.size();
    routes_.push_back(route->spec());
  }
}

std::unique_ptr<Memory> Registry::add(const MemoryRange& range) {
  auto regions = std::make_unique<Regions>(shared_from_this(), range);
  std::tie(regions->begin, regions->end) = pagesOf(range);
  if (range.size == 0) {
    regions->end = regions->begin;
    return regions;
  }
  regions->routes = 0;
  std::unique_lock lock(mutex_);
  for (uint32_t route = 0; route < routes_.size(); ++route) {
    const Bundle::Spec& spec = routes_[route];
    if (range.onGpu && spec.far) {
      if (has(mirrored_, route) && range.mirror) extend(*regions, route);
    } else if (range.dmaBuf < 0 || spec.port->nic->hasDmaBuf()) {
      if (has(open_, route) || (!regions->canWait() && !spec.far)) extend(*regions, route);
    }
  }
  all_.insert(regions.get());
  lock.unlock();
  if (regions->routes == 0 && !regions->canWait() && !range.mirror) {
    throw Error(Fault::kUsage,
                "no route may touch this GPU memory: {} is far from the NIC that NCCL chose, or has no DMA-BUF; repair "
                "that NIC's route, or set BRAID_GPUDIRECT=off",
                routes_.front().label);
  }
  return regions;
}

void Registry::include(uint32_t route) {
  const std::lock_guard lock(mutex_);
  if (has(std::exchange(open_, open_ | bit(route)), route)) return;
  for (Regions* regions : all_) {
    if (regions->canWait()) extend(*regions, route);
  }
}

void Registry::includeMirrors(uint32_t route) {
  const std::lock_guard lock(mutex_);
  if (!routes_[route].far || has(std::exchange(mirrored_, mirrored_ | bit(route)), route)) return;
  for (Regions* regions : all_) {
    if (regions->range.mirror) extend(*regions, route);
  }
}

// Only the first route's failure is an error, and only while the caller waits and that NIC works.
void Registry::extend(Regions& regions, uint32_t route) const {
  const Bundle::Spec& spec = routes_[route];
  Nic& nic = *spec.port->nic;
  try {
    const bool staged = regions.onGpu && spec.far;
    regions.held.push_back(staged ? nic.registerMirror(*regions.range.mirror) : nic.registerPayload(regions.range));
  } catch (const Error& error) {
    if (regions.routes == 0 && !all_.contains(&regions) && !nic.failed()) throw;
    return spec.log->warnOnce(text("some buffers will do without {}: {}", nic.name(), error.what()));
  }
  regions.localKeys[route] = regions.held.back()->lkey;
  regions.remoteKeys[route] = regions.held.back()->rkey;
  regions.routes.fetch_or(bit(route), std::memory_order_release);
}

}  // namespace braid::verbs
