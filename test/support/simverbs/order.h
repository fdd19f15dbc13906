#pragma once

#include <string_view>

#include "faults.h"

namespace braid::sim {

// One call of simverbs-fault. Plain bytes, since processes share it through a file.
class Order {
 public:
  // Refuses a word that it does not know.
  Order(std::string_view host, std::string_view device, std::string_view action);

  bool concerns(const std::string& hostName, Address port) const;
  void applyTo(Faults& faults) const;

 private:
  enum class Action : uint8_t { kDown, kLose, kLoseIn, kLoseOut, kPause, kRestore, kMoveGid };

  void parseAction(std::string_view action);

  char host_[kHostNameBytes] = {};
  uint32_t ports_ = 0;  // a bit for each
  Action action_ = Action::kRestore;
  int emptySlots_ = 0;
};

}  // namespace braid::sim
