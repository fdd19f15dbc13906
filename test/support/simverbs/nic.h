// All simulated devices of a process, and the verbs objects on them.
#pragma once

#include <condition_variable>
#include <mutex>
#include <set>

#include "memory.h"
#include "queue_pair.h"

namespace braid::sim {

// One lock covers every object and every copy, so memory is safe from the NIC once a call that revokes it returns.
// Only the calls that take it, config(), devices() and poll() may be called without it.
class Nic {
 public:
  using Lock = std::unique_lock<std::mutex>;

  // The first two, and the counters, one for each port, must outlive it.
  Nic(const Config& config, Medium& medium, std::span<const Address> ports, std::span<Counters> counters,
      uint8_t keySalt);

  Lock lock();
  Lock tryLock() { return {mutex_, std::try_to_lock}; }
  bool callersWait() const { return callersWaiting_ != 0; }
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

  // For the medium. Raises the events that the change calls for.
  void update(Device& device, const Condition& condition);

  // For queue pairs.
  Memory& memory() { return memory_; }
  Medium& medium() { return medium_; }
  Time reorderDelay();
  uint32_t newAttempt() { return ++lastAttempt_; }

 private:
  void announce(const Device& device, ibv_event_type type);
  void settleEvents(Context& context, const void* object, Lock& lock);

  const Config& config_;
  Medium& medium_;
  Memory memory_;
  std::vector<Device> devices_;
  std::list<Context> contexts_;
  std::unordered_map<const QueuePair*, std::unique_ptr<QueuePair>> qps_;
  std::multiset<const void*> unacknowledged_;
  uint64_t random_;
  uint32_t lastAttempt_ = 0;

  std::atomic<int> callersWaiting_ = 0;
  std::mutex mutex_;
  std::condition_variable acknowledged_;
};

}  // namespace braid::sim
