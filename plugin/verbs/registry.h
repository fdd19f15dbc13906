#pragma once

#include <set>

#include "verbs/bundle.h"

namespace braid::verbs {

// One connection's memory, on the NICs of its routes. Any thread may call it.
class Registry : public std::enable_shared_from_this<Registry> {
 public:
  explicit Registry(const Bundles& routes);

  // Host memory is registered on the routes that are open. GPU memory cannot wait for the others, since NCCL closes its
  // descriptor, so it is registered on all that may touch it.
  std::unique_ptr<Memory> add(const MemoryRange& range);

  // Registers all host memory, now and in future, on a route that is about to open. May block.
  void include(uint32_t route);

  // The same for the mirrors of GPU memory, if this end of the route is far from the GPU.
  void includeMirrors(uint32_t route);

 private:
  struct Regions;

  void extend(Regions& regions, uint32_t route) const;

  std::vector<Bundle::Spec> routes_;
  std::mutex mutex_;
  RouteMask open_ = 0;
  RouteMask mirrored_ = 0;
  std::set<Regions*> all_;
};

}  // namespace braid::verbs
