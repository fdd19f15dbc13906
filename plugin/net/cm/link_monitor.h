#pragma once

#include "common/event_loop.h"
#include "common/topology/interface_events.h"
#include "net/cm/host.h"

namespace braid {

// Keeps the rails' statuses in step with what the NICs and the kernel report. It runs on the background thread.
class LinkMonitor {
 public:
  // The event loop must stop before this goes.
  LinkMonitor(Host& host, EventLoop& loop, Log& log) : host_(host), loop_(loop), log_(log) {}

  void start();
  // An event may have been missed, and a rail that seems down would stay out for good.
  void recheck();

 private:
  Task<> watch(verbs::Nic& nic, int descriptor);
  Task<> watchInterfaces();
  void refresh(size_t rail);

  Host& host_;
  EventLoop& loop_;
  Log& log_;
  InterfaceEvents interfaces_;
};

}  // namespace braid
