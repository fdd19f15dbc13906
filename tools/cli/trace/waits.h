// Which peers the processes of a trace have waited for. Pure.
#pragma once

#include "cli/trace/summary.h"

namespace braid::trace {

struct AwaitedPeer {
  std::string name;
  double nanoseconds = 0;  // summed over the processes that waited, however many messages each had waiting
};

// The longest wait comes first.
std::vector<AwaitedPeer> awaitedPeers(const MergedTimeline& timeline, const MessageSelection& selection);

}  // namespace braid::trace
