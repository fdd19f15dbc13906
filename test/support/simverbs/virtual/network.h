// The virtual-time medium, and the simulated processes on it.
#pragma once

#include "nic.h"
#include "virtual/topology.h"

namespace braid::sim {

class VirtualNetwork final : public Network, Medium {
 public:
  explicit VirtualNetwork(const NetworkOptions& options);
  ~VirtualNetwork() override;

  // That of the process started last.
  Nic& shownNic();

  std::span<const Counters> startProcess(std::span<const NicId> nics) override;
  void setHollow(std::span<const std::byte> range) override { world_.hollow = range; }
  const Nanoseconds& clock() const override { return world_.calendar.clock(); }
  void advanceTo(Nanoseconds time) override { world_.calendar.advanceTo(time.count()); }
  Nanoseconds takeProcessorTime() override { return std::exchange(processorTime_, {}); }
  void setRate(NicId nic, double bitsPerSecond) override;
  void setRate(int leaf, int spine, double bitsPerSecond) override;
  void addBackground(int fromLeaf, int spine, int toLeaf, double bitsPerSecond) override;
  void setLink(NicId nic, bool up) override;
  void setLoss(NicId nic, bool outbound, bool inbound) override;
  void setPaused(NicId nic, bool paused) override;
  void holdArrivals(NicId nic, bool hold) override;
  void moveGid(NicId nic, int emptySlots) override;
  void failNic(NicId nic) override;
  const NetworkStatistics& statistics() const override { return world_.statistics; }
  uint64_t bytesToSpine(int leaf, int spine) const override { return topology_.toSpine(leaf, spine).bytesCarried(); }
  uint64_t takePeakQueueBytes(NicId nic) override { return topology_.toNic(nic).takePeakBytes(); }

 private:
  struct SimulatedProcess {
    std::vector<Counters> counters;
    std::unique_ptr<Nic> nic;
  };

  // A host outside the model, with a link of its own into a leaf.
  struct Background {
    void emit();

    World& world;
    Port link;
    Route route;
    double meanGapNanoseconds;
  };

  Time now() const override { return world_.calendar.now(); }
  Flow::Handle openFlow(QueuePair& qp) override;
  void charge(const Calls& calls) override;
  template <typename Change>
  void changeFaults(NicId nic, Change change);
  void showFaults(Nic& nic);

  const Config config_;
  World world_;
  Topology topology_;
  std::deque<Background> backgrounds_;
  std::deque<SimulatedProcess> processes_;
  Nanoseconds processorTime_{};
};

}  // namespace braid::sim
