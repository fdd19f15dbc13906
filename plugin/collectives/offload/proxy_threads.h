// The threads of an engine's workers. They play the part that DOCA gives to a NIC's own cores.
//
// One thread leads: it waits for work, as NCCL's proxy does, and steps every worker that has no helper awake. The
// helpers wake only while work keeps coming, so a job that makes a call now and then spends one core on it.
#pragma once

#include <condition_variable>
#include <functional>
#include <thread>

#include "collectives/offload/engine.h"
#include "collectives/offload/plugin_network.h"

namespace braid::offload {

class ProxyThreads {
 public:
  using Report = std::function<void(const Error&)>;

  // Once `isAborted`, it abandons the engine. `report` hears of a failure before any kernel does.
  ProxyThreads(OffloadEngine& engine, const PluginNetwork& network, std::function<bool()> isAborted,
               const Report& report);
  ~ProxyThreads() { stop(); }
  ProxyThreads(const ProxyThreads&) = delete;
  ProxyThreads& operator=(const ProxyThreads&) = delete;

  // Sends what is on its way, unless that stalls for `patience`, tells the peers, and waits for the threads to end.
  // If the engine has failed, it is then disconnected.
  void stop(Duration patience = Duration::max());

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
  void lead();
  void help(int index);
  void callHelpers();
  void drain(OffloadWorker& worker);
  void sleep(uint64_t wakesSeen, Duration most);

  OffloadEngine& engine_;
  const std::function<bool()> isAborted_;
  std::atomic<bool> watching_{false};
  std::atomic<bool> stopping_{false};
  std::atomic<Duration> patience_{};
  std::atomic<uint64_t> wakes_{0};
  std::vector<std::atomic<bool>> helped_;  // by worker: the leader sets it to hand one over, and its helper clears it
  std::atomic<int> leadersCore_{-1};
  bool leaderHasEnded_ = false;
  std::mutex mutex_;
  std::condition_variable woken_;
  std::condition_variable helpersCalled_;
  std::atomic<int> ended_{0};
  std::mutex joining_;
  std::vector<std::thread> threads_;
};

// Binds this thread to those of its cores that are on the NUMA node of a PCI device, if there are any.
void bindNear(const std::string& pciPath);

}  // namespace braid::offload
