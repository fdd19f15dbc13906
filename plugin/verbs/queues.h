#pragma once

#include "base/descriptor.h"
#include "base/error.h"
#include "lane/lanes.h"
#include "lane/lifeline.h"
#include "lane/supply.h"
#include "verbs/registry.h"

namespace braid::verbs {

// What the background thread needs to add lanes to a connection.
struct Growth {
  std::shared_ptr<Registry> registry;
  std::shared_ptr<Nursery<std::unique_ptr<Bundle>>> nursery = std::make_shared<Nursery<std::unique_ptr<Bundle>>>();
};

// What both ends of a verbs connection share.
template <typename Interface>
class Queues : public Interface {
 public:
  void adoptLifeline(Descriptor socket) { lifeline_ = std::move(socket); }
  const Growth& growth() const { return growth_; }

  std::unique_ptr<Memory> registerMemory(const MemoryRange& range) final { return growth_.registry->add(range); }

  // A failed NIC or completion queue completes nothing more.
  bool peerLeft() final {
    for (const auto& route : routes_) {
      if (route->broken()) throw Error(Fault::kSystem, "{} has failed; see the kernel's log", route->nic().name());
    }
    return hasHungUp(lifeline_);
  }

  void halt() final {
    for (const auto& route : routes_) route->halt();
    hangUp(lifeline_);
  }

 protected:
  explicit Queues(Bundles routes) : routes_(std::move(routes)), growth_{std::make_shared<Registry>(routes_)} {}

  const Bundles routes_;
  const Growth growth_;
  Descriptor lifeline_;
};

}  // namespace braid::verbs
