#pragma once

#include <cstdint>
#include <functional>
#include <mutex>

namespace braid {

// The limit on this process's open files.
uint64_t mostDescriptors();

// Shares out queue pairs or descriptors. Every connection needs one lane; all others are extras that it can do without.
class LaneBudget {
 public:
  // One end of a connection, and its extras.
  class Share {
   public:
    explicit Share(LaneBudget& budget);
    ~Share();
    Share(const Share&) = delete;
    Share& operator=(const Share&) = delete;

    // Moves towards `extras`, as far as the budget allows, and returns how many it then has. Lanes that the user has
    // asked for yield only to the limit.
    uint32_t resize(uint32_t extras, bool asked = false);
    uint32_t extras() const { return extras_; }

   private:
    LaneBudget& budget_;
    uint32_t extras_ = 0;
  };

  // `limit` gives how many there can be, and `firstCost` how many a connection takes without extras.
  LaneBudget(std::function<uint64_t()> limit, uint32_t firstCost) : limit_(std::move(limit)), firstCost_(firstCost) {}

 private:
  uint64_t spare(bool asked) const;

  const std::function<uint64_t()> limit_;
  const uint32_t firstCost_;
  std::mutex mutex_;
  uint64_t ends_ = 0;
  uint64_t extras_ = 0;
};

}  // namespace braid
