// The simulator's only global: the NIC while the process uses it, and the counters, which outlast it.
#pragma once

#include "live_medium.h"

namespace braid::sim {

class VirtualNetwork;

class Process {
 public:
  // A forked child gets a new one, and joins the fabric by itself.
  static Process& instance();

  // Returns a null-terminated list, joining the fabric if need be. The NIC lives while a list or a context does.
  ibv_device** listDevices(int* count);
  void freeList(ibv_device** list);
  Context& open(Device& device);
  void close(Context& context);

  // While there is one, device lists come from it.
  void attach(VirtualNetwork& network);
  void detachNetwork();

  std::optional<Counters> counters(int port);
  // Writes the counter file and removes the inbox. The NIC runs on, since other threads may be using it.
  void atExit();

 private:
  explicit Process(Process* parent) : parent_(parent) {}
  Nic& liveNic();
  void writeCounters() const;

  static Process* current_;

  [[maybe_unused]] Process* parent_;  // its thread is gone, so it cannot be destroyed; this shows that it is no leak
  std::mutex mutex_;
  std::unique_ptr<LiveMedium> live_;
  VirtualNetwork* network_ = nullptr;
  std::set<const void*> holders_;
  std::array<Counters, kMaxPorts> counters_{};
  size_t portCount_ = 0;
  std::string counterDirectory_;
};

}  // namespace braid::sim
