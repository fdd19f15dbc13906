// The threads of an engine's workers. They play the part that DOCA gives to a NIC's own cores.
#pragma once

#include <condition_variable>
#include <functional>
#include <thread>

#include "offload/engine.h"
#include "offload/plugin_network.h"

namespace braid::offload {

class Crew {
 public:
  using Report = std::function<void(const Error&)>;

  // Once `aborted` is set, it abandons the engine. `report` hears of a failure before any kernel does.
  Crew(Engine& engine, const PluginNetwork& network, const std::atomic<bool>& aborted, const Report& report);
  // Says goodbye to the peers first, unless the engine has failed.
  ~Crew() { dismiss(); }
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;

  // Waits for the threads to end. If the engine has failed, it is then disconnected.
  void dismiss();

  // For a call or a trigger that the host has just given.
  void wake();
  // Whether puts and triggers may come with no wake.
  void watch() {
    watching_ = true;
    wake();
  }

 private:
  // False once the engine has failed.
  bool goesOn();
  void work(Worker& worker);
  void part(Worker& worker);
  void sleep(uint64_t wakesSeen, Duration most);

  Engine& engine_;
  const std::atomic<bool>& aborted_;
  std::atomic<bool> watching_{false};
  std::atomic<bool> dismissed_{false};
  std::atomic<uint64_t> wakes_{0};
  std::mutex mutex_;
  std::condition_variable woken_;
  std::atomic<int> ended_{0};
  std::mutex joining_;
  std::vector<std::thread> threads_;
};

// Binds this thread to those of its cores that are on the NUMA node of a PCI device, if there are any.
void bindNear(const std::string& pciPath);

}  // namespace braid::offload
