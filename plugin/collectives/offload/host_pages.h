#pragma once

#include <vector>

#include "collectives/offload/pages.h"
#include "common/mapped_pages.h"

namespace braid::offload {

class HostPages final : public PageAllocator {
 public:
  std::byte* take(size_t bytes) override { return mappings_.emplace_back(bytes).data(); }

 private:
  std::vector<MappedPages> mappings_;
};

}  // namespace braid::offload
