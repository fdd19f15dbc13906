#pragma once

#include <span>
#include <vector>

#include "verbs/lane.h"
#include "verbs/wire.h"

namespace braid::verbs {

// Whether a request failed for what it asked, so that no other lane would do better.
bool isMistake(ibv_wc_status status);

// The queue pairs of one connection on one route, at one end. A route that is closed has none.
class Bundle {
 public:
  // A slice takes at most its position, a plain write and its immediate.
  static constexpr uint32_t kRequestsPerSlice = 3;

  using Remains = std::vector<std::unique_ptr<Lane>>;

  struct Spec {
    const Port* port = nullptr;
    Path path;
    bool far = false;  // this end must not touch GPU memory
    std::string label;
    Log* log = nullptr;
    std::function<void(Remains)> dispose;  // destroys them on another thread
    std::shared_ptr<AdvertRing> ring;      // one for all of the connection's routes
  };

  // Makes lanes for the places from `first` on. It makes fewer if the NIC runs out, and throws only if that leaves
  // none.
  Bundle(End end, Spec spec, uint32_t lanes, const NcclSettings& nccl, uint32_t first = 0);

  std::vector<QueuePairInfo> info() const;

  // A bundle with a first lane has the ring registered.
  const ibv_mr& ringRegion() const { return *ringRegion_; }
  RemoteAddress ringAddress() const;
  RemoteAddress peerRing() const { return peerRing_; }
  void setPeerRing(RemoteAddress ring) { peerRing_ = ring; }

  // Before connect().
  void relabel(uint32_t flowLabel) { spec_.path.flowLabel = flowLabel; }

  // Drops the lanes that the peer has no match for. May block for seconds, and retries for `patience`.
  void connect(std::span<const QueuePairInfo> remote, Duration patience);

  // Sends one full-size packet on every lane. probed() is true once the peer's NIC has acknowledged them all.
  void probe(RemoteAddress scratch);
  bool probed();

  // Adds a queue pair that is connected to itself, for reading GPU memory back. May block.
  void addLoopback(Duration patience);

  // Visits each lane with its place.
  template <typename Visit>
  void forEachLane(Visit visit) const {
    for (uint32_t place = 0; place < lanes_.size(); ++place) {
      if (lanes_[place]) visit(place, *lanes_[place]);
    }
    if (loopback_) visit(kSidePlace, *loopback_);
  }

  // Hands each sorted completion to `handle`, with its lane's place.
  template <typename Handler>
  void take(Handler handle) {
    forEachLane(
        [&](uint32_t place, Lane& lane) { lane.take([&](const ibv_wc& completion) { handle(place, completion); }); });
  }

  // Stops the lane in a place, and hands on what its lane had received.
  template <typename Handler>
  void stop(uint32_t place, Handler handle) {
    if (place >= lanes_.size() || !lanes_[place]) return;
    lanes_[place]->stop();
    lanes_[place]->take([&](const ibv_wc& completion) {
      if (completion.status == IBV_WC_SUCCESS) handle(completion);
    });
  }

  // Moves the one lane of `donor` to a place that is empty or stopped.
  void adopt(uint32_t place, Bundle& donor);

  // Once a queue pair is destroyed, the NIC moves nothing more for it.
  void halt();
  // The same for a dead route, where destroying may block: Soft-RoCE waits for packets that wait for ARP.
  void discard();

  Pulses examine() const;
  // On the lanes that are waiting, and on one that is not, where nothing can be ahead of it.
  void ping() const;
  // A failure that brings no completion.
  std::optional<std::string> silentFailure() const;
  std::string describe(const ibv_wc& failed) const;

  const Spec& spec() const { return spec_; }
  Nic& nic() const { return *spec_.port->nic; }
  uint32_t laneCount() const { return lanes_.size(); }
  bool isOpen() const { return !lanes_.empty() && lanes_.front(); }
  Lane& lane(uint32_t place) const { return *lanes_[place]; }
  Lane* loopback() const { return loopback_.get(); }

  // On the first lane. False: try again later.
  bool tell(Immediate immediate) const;

 private:
  Spec spec_;
  const NcclSettings& nccl_;
  Owned<ibv_mr> ringRegion_;
  RemoteAddress peerRing_;
  std::vector<std::unique_ptr<Lane>> lanes_;
  std::unique_ptr<Lane> loopback_;
  uint32_t probesOut_ = 0;
};

using Bundles = std::vector<std::unique_ptr<Bundle>>;

}  // namespace braid::verbs
