#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "common/error.h"
#include "lane/lanes.h"

namespace braid {

// Eager messages that arrived before their buffers were posted. Their storage is kept for the next ones.
class EagerStash {
 public:
  void add(const EagerMessage& message) {
    if (count_ == entries_.size()) throw Error(Fault::kRemote, "the peer sent more eager messages than it may");
    Entry& entry = entries_[count_++];
    entry.tag = message.tag;
    entry.payload.assign(message.payload.begin(), message.payload.end());
  }

  // Removes the oldest with this tag. Its bytes last until the next add().
  const std::vector<std::byte>* take(int tag) {
    if (count_ == 0) return nullptr;
    const auto end = entries_.begin() + count_;
    const auto found = std::find_if(entries_.begin(), end, [&](const Entry& entry) { return entry.tag == tag; });
    if (found == end) return nullptr;
    std::rotate(found, found + 1, end);
    return &entries_[--count_].payload;
  }

 private:
  struct Entry {
    int tag = 0;
    std::vector<std::byte> payload;
  };

  std::array<Entry, kEagerWindowMessages> entries_;
  size_t count_ = 0;
};

}  // namespace braid
