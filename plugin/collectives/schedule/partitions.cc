#include "collectives/schedule/partitions.h"

#include <algorithm>
#include <map>

namespace braid::collective {

Partitions::Partitions(std::span<const uint64_t> keys) {
  std::map<uint64_t, int> numbers;
  for (const uint64_t key : keys) {
    const auto [entry, isNew] = numbers.emplace(key, members_.size());
    if (isNew) members_.emplace_back();
    members_[entry->second].push_back(ranks());
    partitionOf_.push_back(entry->second);
  }
}

Partitions Partitions::inRuns(int ranks, int size) {
  std::vector<uint64_t> keys(ranks);
  for (int rank = 0; rank < ranks; ++rank) keys[rank] = rank / size;
  return Partitions(keys);
}

tuner::Layout Partitions::layout() const {
  tuner::Layout layout{ranks(), static_cast<int>(members_.size()), ranks(), 0};
  for (const std::vector<int>& members : members_) {
    layout.fewest = std::min<int>(layout.fewest, members.size());
    layout.most = std::max<int>(layout.most, members.size());
  }
  return layout;
}

}  // namespace braid::collective
