#include "verbs/registry.h"

#include "base/error.h"

namespace braid::verbs {

struct Registry::Regions final : Memory {
  Regions(std::shared_ptr<Registry> owner, const MemoryRange& asked) : registry(std::move(owner)), range(asked) {}

  // It waits for include(), so nothing registers memory that the caller has gone on to free.
  ~Regions() override {
    const std::lock_guard lock(registry->mutex_);
    registry->hostMemory_.erase(this);
  }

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
  regions->onGpu = range.onGpu;
  std::tie(regions->begin, regions->end) = pagesOf(range);
  if (range.size == 0) {
    regions->end = regions->begin;
    return regions;
  }
  regions->routes = 0;
  const bool canWait = !range.onGpu && range.dmaBuf < 0;
  const std::lock_guard lock(mutex_);
  for (uint32_t route = 0; route < routes_.size(); ++route) {
    const Bundle::Spec& spec = routes_[route];
    const bool open = (open_ >> route & 1) != 0;
    if ((range.onGpu && spec.far) || (range.dmaBuf >= 0 && !spec.port->nic->hasDmaBuf())) continue;
    if (open || (!canWait && !spec.far)) extend(*regions, route);
  }
  if ((regions->routes & open_) == 0) {
    throw Error(Fault::kUsage,
                "no route may touch this GPU memory: {} is far from the NIC that NCCL chose, or has no DMA-BUF; repair "
                "that NIC's route, or set BRAID_GPUDIRECT=off",
                routes_.front().label);
  }
  if (canWait) hostMemory_.insert(regions.get());
  return regions;
}

void Registry::include(uint32_t route) {
  const std::lock_guard lock(mutex_);
  if ((std::exchange(open_, open_ | 1U << route) >> route & 1) != 0) return;
  for (Regions* regions : hostMemory_) extend(*regions, route);
}

// Only the first route's failure is an error.
void Registry::extend(Regions& regions, uint32_t route) const {
  Nic& nic = *routes_[route].port->nic;
  try {
    regions.held.push_back(nic.registerPayload(regions.range));
  } catch (const Error& error) {
    if (regions.routes == 0) throw;
    return routes_[route].log->warnOnce(text("some buffers will do without {}: {}", nic.name(), error.what()));
  }
  regions.localKeys[route] = regions.held.back()->lkey;
  regions.remoteKeys[route] = regions.held.back()->rkey;
  regions.routes.fetch_or(1U << route, std::memory_order_release);
}

}  // namespace braid::verbs
