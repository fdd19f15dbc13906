// The traffic of a job, as NCCL's operations make it.
#pragma once

#include <map>
#include <optional>

#include "plugin.h"
#include "schedule.h"

namespace braid::fabric {

// The kernel that fills a channel's slots and empties them, one step after another.
struct Gpu {
  double bytesPerSecond = 0;  // for each channel and direction; 0 is no limit
  Nanoseconds stepLatency{};

  Nanoseconds timeFor(size_t bytes) const;
};

struct Workload {
  std::vector<Transfer> transfers;  // a group of sends and receives
  int channels = 4;
  bool wholeSlots = false;  // a receive offers its whole slot, as in NCCL 2.29 and later
  int sources = 1;          // with PXN, the ranks whose transfers share each connection

  std::vector<Stream> collective;  // in place of the transfers
  size_t slotBytes = kSlotBytes;
  size_t window = 0;  // each stream's steps in flight; with 0, a batch's streams share the channel's slots

  Gpu gpu;
  std::map<int, Nanoseconds> delays;  // by rank, after each barrier
  Nanoseconds gap{};                  // the idle time before each iteration
  // A rank whose processor time is measured. The others are then polled only while it waits for them, and rarely
  // besides, so that they neither take all the time nor empty its caches.
  std::optional<int> watched;

  std::vector<Stream> streams() const;
};

// Ranks of one host do not use the network.
std::vector<Transfer> allToAll(int hosts, int ranksPerHost, size_t bytes);

// The hosts' ranks r exchange among themselves, as with PXN.
std::vector<Transfer> allToAllByRail(int hosts, int ranksPerHost, size_t bytes);

enum class Algorithm { kRing, kTree };
enum class Protocol { kSimple, kLl, kLl128 };

// Sets the workload to the steps of an all-reduce that cross the network. The hosts' ranks r reduce `bytes` together.
void setAllReduce(Workload& workload, Algorithm algorithm, Protocol protocol, int hosts, int ranksPerHost,
                  size_t bytes);

}  // namespace braid::fabric
