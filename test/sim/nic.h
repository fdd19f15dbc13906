// All simulated devices of a process, and the thread that works for them.
#pragma once

#include <condition_variable>
#include <mutex>
#include <set>
#include <thread>

#include "memory.h"
#include "queue_pair.h"
#include "wire.h"

namespace braid::sim {

// One lock covers every object and every copy, so memory is safe from the NIC once a call that revokes it returns.
// Only lock(), config(), devices() and poll() may be called without it.
class Nic {
 public:
  using Lock = std::unique_lock<std::mutex>;

  Nic(Config config, std::span<Counters, kMaxPorts> counters);
  ~Nic();

  Lock lock();
  const Config& config() const { return config_; }
  std::vector<Device>& devices() { return devices_; }

  // For the verbs front end.
  Context& open(Device& device);
  void close(Context& context);
  void deallocate(Domain& domain);
  Region& adopt(Region& region);
  void deregister(Region& region);
  CompletionQueue& createCq(Context& context, int entries, void* cookie);
  void destroy(CompletionQueue& cq, Lock& lock);
  SharedReceiveQueue& createSrq(Domain& domain, const ibv_srq_init_attr& init);
  void destroy(SharedReceiveQueue& srq);
  QueuePair& createQp(Domain& domain, const ibv_qp_init_attr& init);
  void destroy(QueuePair& qp, Lock& lock);
  std::optional<ibv_async_event> takeEvent(Context& context);
  void acknowledge(const ibv_async_event& event);
  int poll(CompletionQueue& cq, int count, ibv_wc* completions);
  // Wakes the thread if the agenda now starts earlier than it meant to wake.
  void rearm();

  // For queue pairs.
  Memory& memory() { return memory_; }
  Fabric& fabric() { return fabric_; }
  Wire& wire() { return wire_; }
  Agenda& agenda() { return agenda_; }
  Time reorderDelay();
  uint32_t newAttempt() { return ++lastAttempt_; }
  void noteBlocked(uint32_t qpNumber) { blocked_.push_back(qpNumber); }
  void watchPeers();
  bool peerIsPresent(Seat seat, uint64_t ticket);

 private:
  void run();
  void work();
  void deliver(const Packet& packet, const std::byte* payload);
  void checkPeers();
  Time nextDeadline() const;
  QueuePair* findQp(uint32_t number);
  void settleEvents(Context& context, const void* object, Lock& lock);

  const Config config_;
  Fabric fabric_;
  Bell& bell_;
  Wire wire_;
  Memory memory_;
  Agenda agenda_;
  std::vector<Device> devices_;
  std::list<Context> contexts_;
  std::unordered_map<uint32_t, QueuePair> qps_;
  std::vector<uint32_t> blocked_;
  std::map<uint64_t, bool> presence_;  // by ticket, during one check
  std::multiset<const void*> unacknowledged_;
  uint64_t random_;
  uint32_t lastAttempt_ = 0;
  uint16_t lastQpIndex_ = 0;
  bool moreMail_ = false;
  bool stopping_ = false;
  Time nextPeerCheck_ = kNever;
  Time threadWakesAt_ = kNever;

  // Let a poller see, without the lock, that there is nothing to do.
  std::atomic<uint32_t> ringsSeen_ = 0;
  std::atomic<Time> deadline_ = kNever;

  std::atomic<int> callersWaiting_ = 0;
  std::mutex mutex_;
  std::condition_variable acknowledged_;
  std::thread thread_;
};

}  // namespace braid::sim
