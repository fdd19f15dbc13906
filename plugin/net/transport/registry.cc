#include "net/transport/registry.h"

#include "common/error.h"
#include "net/transport/verbs/nic.h"

namespace braid {
namespace {

using Region = std::shared_ptr<const ibv_mr>;

// What a range of GPU memory holds while it is staged. A NIC must let go of the pages before the kernel takes them
// back.
struct StagingHolds {
  std::shared_ptr<gpu::BounceBuffer> bounce;  // the range may be deregistered while the others are let go
  gpu::BounceBuffer::Hold context;
  gpu::BounceBuffer::Hold pages;
  std::array<Region, kMaxRoutes> regions;
};

}  // namespace

struct MemoryRegistry::Regions final : Memory {
  Regions(std::shared_ptr<MemoryRegistry> owner, const MemoryRange& asked) : registry(std::move(owner)), range(asked) {}
  // This waits for include(), so nothing registers memory that the caller has gone on to free.
  ~Regions() override {
    const std::lock_guard lock(registry->mutex_);
    registry->all_.erase(this);
    if (onGpu) --registry->gpuRegions_;
  }

  bool canWait() const { return !range.onGpu && range.dmaBuf < 0; }

  const std::shared_ptr<MemoryRegistry> registry;
  const MemoryRange range;
  std::array<Region, kMaxRoutes> held;
  std::unique_ptr<StagingHolds> staged;
};

std::unique_ptr<Memory> MemoryRegistry::add(const MemoryRange& range) {
  auto regions = std::make_unique<Regions>(shared_from_this(), range);
  const verbs::Nic* const firstNic = routes_.front().nic;
  if (firstNic != nullptr || range.onGpu) std::tie(regions->begin, regions->end) = verbs::pagesOf(range);
  if (range.size == 0) {
    regions->end = firstNic != nullptr ? regions->begin : regions->end;
    return regions;
  }
  gpu::BounceBuffer::Hold context;
  if (range.onGpu) {
    std::unique_lock admission(admissionMutex_);
    regions->onGpu = true;
    ++gpuRegions_;
    admission.unlock();
    addBounceBuffer(*regions);
    if (isStaging_ && regions->bounce) context = regions->bounce->isolate(/*essential=*/true);
  }

  std::unique_lock lock(mutex_);
  for (uint32_t route = 0; route < routes_.size(); ++route) {
    const auto [nic, far, open] = routes_[route];
    if (range.onGpu && (far || nic == nullptr)) regions->bounced |= bit(route);
    if (nic == nullptr) continue;
    regions->keyless &= ~bit(route);
    if (!has(regions->bounced, route) && (range.dmaBuf < 0 || nic->hasDmaBuf()) &&
        (open || (!regions->canWait() && !far)))
      extend(*regions, route);
  }
  all_.insert(regions.get());
  if (isStaging_ && regions->bounce) {
    stage(*regions);
    regions->staged->context = context;
  }
  lock.unlock();
  if (firstNic != nullptr && regions->keyed == 0 && !regions->canWait() && !regions->bounce) {
    throw Error(Fault::kUsage,
                "no route may touch this GPU memory: {} is far from the NIC that NCCL chose, or has no DMA-BUF; repair "
                "that NIC's route, or set BRAID_GPUDIRECT=off",
                firstNic->name());
  }
  return regions;
}

// Staging is prepared now, because nothing may be allocated in the program's context while NCCL's kernel spins.
void MemoryRegistry::addBounceBuffer(Regions& regions) const {
  regions.whyNoBounce = "BRAID_FAILOVER is off";
  if (forgone_) return;
  try {
    regions.bounce = staging_.bounceBuffer({regions.range.data, regions.range.size});
    regions.bounceOffset = reinterpret_cast<uintptr_t>(regions.bounce->hostPages().data()) -
                           reinterpret_cast<uintptr_t>(regions.bounce->devicePages().data());
  } catch (const Error& error) {
    regions.whyNoBounce = error.what();
    if (routes_.front().nic != nullptr) return;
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

// Only the first route's failure is an error, and only while the caller waits and that NIC works.
void MemoryRegistry::extend(Regions& regions, uint32_t route) const {
  verbs::Nic& nic = *routes_[route].nic;
  const bool bounces = has(regions.bounced, route);
  Region& region = (bounces ? regions.staged->regions : regions.held)[route];
  try {
    if (!region) region = bounces ? nic.registerBounceBuffer(*regions.bounce) : nic.registerPayload(regions.range);
  } catch (const Error& error) {
    if (regions.keyed == 0 && !all_.contains(&regions) && !nic.failed()) throw;
    return log_.warnOnce(text("some buffers will do without {}: {}", nic.name(), error.what()));
  }
  if (regions.localKeys[route] != region->lkey) regions.localKeys[route] = region->lkey;
  if (regions.remoteKeys[route] != region->rkey) regions.remoteKeys[route] = region->rkey;
  regions.keyed.fetch_or(bit(route), std::memory_order_release);
}

// Staging.

bool MemoryRegistry::admitFallback() {
  const std::lock_guard lock(admissionMutex_);
  fallbackAsked_ = true;
  if (gpuRegions_ == 0) isStaging_ = true;
  return isStaging_;
}

std::shared_ptr<void> MemoryRegistry::startStaging(RouteMask far, bool essential) {
  std::set<std::shared_ptr<gpu::BounceBuffer>> bounces;
  const auto contexts = std::make_shared<std::set<gpu::BounceBuffer::Hold>>();
  try {
    std::unique_lock lock(mutex_);
    for (const Regions* regions : all_) {
      if (regions->bounce) bounces.insert(regions->bounce);
      if (regions->onGpu && !regions->bounce && !essential) throw Error(Fault::kSystem, "{}", regions->whyNoBounce);
    }
    lock.unlock();
    for (const auto& bounce : bounces) {
      if (!essential) bounce->requireIsolable();
    }
    for (const auto& bounce : bounces) contexts->insert(bounce->isolate(essential));
  } catch (const Error& error) {
    log_.warnOnce(text("GPU memory waits for its NIC as long as NCCL's own transport would, before it is staged: {}",
                       error.what()));
    return contexts;
  }

  const std::lock_guard lock(mutex_);
  bouncing_ |= far;
  for (Regions* regions : all_) {
    if (!regions->bounce) continue;
    stage(*regions);
    regions->staged->context = contexts;
  }
  isStaging_ = true;
  return contexts;
}

void MemoryRegistry::stage(Regions& regions) const {
  if (!regions.staged)
    regions.staged =
        std::make_unique<StagingHolds>(StagingHolds{.bounce = regions.bounce, .pages = regions.bounce->holdPages()});
  forEachBit(bouncing_ & regions.bounced, [&](uint32_t route) { extend(regions, route); });
}

void MemoryRegistry::stopStaging() {
  const std::lock_guard lock(mutex_);
  isStaging_ = false;
  bouncing_ = 0;
  for (Regions* regions : all_) regions->keyed &= ~regions->bounced;
}

// The fallback may have been admitted again since the last call.
std::shared_ptr<void> MemoryRegistry::releaseStaging() {
  const auto released = std::make_shared<std::vector<std::unique_ptr<StagingHolds>>>();
  const std::lock_guard lock(mutex_);
  for (Regions* regions : all_) {
    if (!isStaging_) released->push_back(std::move(regions->staged));
  }
  return released;
}

}  // namespace braid
