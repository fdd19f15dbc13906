#pragma once

#include "common/topology/interface_events.h"
#include "handshake/services.h"

namespace braid {

// Keeps the rails' states in step with what the NICs and the kernel report. It runs on the background thread.
class RailWatch {
 public:
  // The event loop must stop before this goes.
  explicit RailWatch(Services& services) : services_(services) {}

  void start();
  // An event may have been missed, and a rail that seems down would stay out for good.
  void recheck();

 private:
  Task<> watch(verbs::Nic& nic, int descriptor);
  Task<> watchInterfaces();
  void refresh(size_t rail);

  Services& services_;
  InterfaceEvents interfaces_;
};

}  // namespace braid
