#pragma once

#include <span>
#include <vector>

#include "verbs/lane.h"

namespace braid::verbs {

// The queue pairs of one connection on one route, at one end. A route on standby has none.
class Bundle {
 public:
  enum class End { kSender, kReceiver };

  // A slice takes at most a plain write, its immediate, and its message's total.
  static constexpr uint32_t kRequestsPerSlice = 3;

  struct Spec {
    const Port* port = nullptr;
    Path path;
    bool far = false;  // this end must not touch GPU memory
    std::string label;
    Log* log = nullptr;
  };

  // Makes lanes for the places from `first` on. It makes fewer if the NIC runs out, and throws only if that leaves
  // none.
  Bundle(End end, Spec spec, uint32_t lanes, const NcclSettings& nccl, uint32_t first = 0);

  std::vector<QueuePairInfo> info() const;

  // Before connect().
  void relabel(uint32_t flowLabel) { spec_.path.flowLabel = flowLabel; }

  // Drops the lanes that the peer has no match for. May block for seconds, and retries for `patience`.
  void connect(std::span<const QueuePairInfo> remote, Duration patience);

  // Sends one full-size packet on every lane. probed() is true once the peer's NIC has acknowledged them all.
  void probe(RemoteAddress scratch);
  bool probed();

  // Adds a queue pair that is connected to itself, for reading GPU memory back. May block.
  void addLoopback(Duration patience);

  // Visits each lane with its place. The loopback counts as the first.
  template <typename Visit>
  void forEachLane(Visit visit) const {
    for (uint32_t place = 0; place < lanes_.size(); ++place) {
      if (lanes_[place]) visit(place, *lanes_[place]);
    }
    if (loopback_) visit(0, *loopback_);
  }

  // Hands each sorted completion to `handle`, with its lane's place, and throws at one that failed.
  template <typename Handler>
  void take(Handler handle) {
    forEachLane([&](uint32_t place, Lane& lane) {
      lane.take([&](const ibv_wc& completion) {
        if (completion.status != IBV_WC_SUCCESS) throwFailed(completion);
        handle(place, completion);
      });
    });
  }

  // Empties a place, and hands on what its lane had received.
  template <typename Handler>
  void vacate(uint32_t place, Handler handle) {
    if (place >= lanes_.size() || !lanes_[place]) return;
    const std::unique_ptr<Lane> lane = std::move(lanes_[place]);
    lane->stop();
    lane->take([&](const ibv_wc& completion) {
      if (completion.status == IBV_WC_SUCCESS) handle(completion);
    });
  }

  // Moves the one lane of `donor` to an empty place.
  void adopt(uint32_t place, Bundle& donor);

  // Once a queue pair is destroyed, the NIC moves nothing more for it.
  void halt();

  bool broken() const;
  const Spec& spec() const { return spec_; }
  Nic& nic() const { return *spec_.port->nic; }
  uint32_t laneCount() const { return lanes_.size(); }
  bool isOpen() const { return !lanes_.empty() && lanes_.front(); }
  Lane& lane(uint32_t place) const { return *lanes_[place]; }
  Lane* loopback() const { return loopback_.get(); }

  // A note of 32 bits on the first lane. False: try again later.
  bool tell(uint32_t immediate) const;

 private:
  [[noreturn]] void throwFailed(const ibv_wc& completion) const;

  Spec spec_;
  const NcclSettings& nccl_;
  std::vector<std::unique_ptr<Lane>> lanes_;
  std::unique_ptr<Lane> loopback_;
  uint32_t probesOut_ = 0;
};

using Bundles = std::vector<std::unique_ptr<Bundle>>;

}  // namespace braid::verbs
