#pragma once

#include <array>
#include <span>
#include <vector>

#include "verbs/queue_pair.h"

namespace braid::verbs {

// The queue pairs of one connection on one route, at one end, with their completion queue.
class Bundle {
 public:
  enum class End { kSender, kReceiver };

  // A slice takes at most a plain write, its immediate, and its message's total.
  static constexpr uint32_t kRequestsPerSlice = 3;
  static constexpr uint32_t kReceivesPerLane = 256;
  static constexpr uint32_t kAdvertWrites = 512;  // on the receiver's first lane

  struct Spec {
    const Port* port = nullptr;
    Path path;
    bool far = false;  // this end must not touch GPU memory
    std::string label;
    Log* log = nullptr;
  };

  Bundle(End end, Spec spec, uint32_t lanes, const NcclSettings& nccl);

  std::vector<QueuePairInfo> info() const;

  // May block for seconds, and retries for `patience`.
  void connect(std::span<const QueuePairInfo> remote, Duration patience);

  // Sends one full-size packet on every lane. probed() is true once the peer's NIC has acknowledged them all.
  void probe(RemoteAddress scratch);
  bool probed();

  // Adds a queue pair that is connected to itself, for reading GPU memory back. May block.
  void addLoopback(Duration patience);

  // Hands each new completion to `handle`, and throws at one that failed.
  template <typename Handler>
  void poll(Handler handle) {
    std::array<ibv_wc, 16> batch;
    int count = 0;
    do {
      count = ibv_poll_cq(completions_.get(), batch.size(), batch.data());
      if (count < 0) throwPollFailure();
      for (const ibv_wc& completion : std::span(batch).first(count)) {
        if (completion.status != IBV_WC_SUCCESS) throwFailed(completion);
        handle(completion);
      }
    } while (count == static_cast<int>(batch.size()));
  }

  // Once a queue pair is destroyed, the NIC moves nothing more for it.
  void halt();

  bool broken() const { return broken_ || nic().failed(); }
  const Spec& spec() const { return spec_; }
  Nic& nic() const { return *spec_.port->nic; }
  uint32_t laneCount() const { return lanes_.size(); }
  const QueuePair& lane(uint32_t index) const { return lanes_[index]; }
  const QueuePair* loopback() const { return loopback_ ? &*loopback_ : nullptr; }

 private:
  [[noreturn]] void throwPollFailure() const;
  [[noreturn]] void throwFailed(const ibv_wc& completion) const;

  Spec spec_;
  const NcclSettings& nccl_;
  std::atomic<bool> broken_{false};
  Owned<ibv_cq> completions_;
  std::vector<QueuePair> lanes_;
  std::optional<QueuePair> loopback_;
  uint32_t probesOut_ = 0;
};

using Bundles = std::vector<std::unique_ptr<Bundle>>;

// Throws if a NIC or a completion queue has failed.
void checkHealth(const Bundles& routes);

// Registers memory on every route that may touch it.
std::unique_ptr<Memory> registerOn(const Bundles& routes, const MemoryRange& range);

}  // namespace braid::verbs
