#include "virtual/network.h"

#include "process.h"

namespace braid::sim {
namespace {

void requireValid(const NetworkOptions& options) {
  const RateControl& dcqcn = options.dcqcn;
  require(options.hosts >= 1 && options.hosts <= kMaxHosts, "a network has 1 to 250 hosts");
  require(options.nicsPerHost >= 1 && options.nicsPerHost <= kMaxPorts, "a host has 1 to 16 NICs");
  require(options.leaves >= 1 && options.spines >= 0, "a network needs a leaf");
  require(std::has_single_bit(options.mtu) && options.mtu >= 256 && options.mtu <= 4096,
          "the MTU must be 256, 512, 1024, 2048 or 4096");
  require(options.train >= 1 && options.train <= 16, "a train has 1 to 16 packets");
  require(options.maxCompletions >= 1, "a completion queue needs an entry");
  require(options.bufferBytes >= 2 * kMaxPacketBytes, "a switch needs a buffer of at least 128 KiB");
  require(options.linkDelay.count() >= 0 && options.headerBytes > 0, "a link needs a delay and a header size");
  require(options.lossTimeout.count() > 0 && dcqcn.alphaPeriod.count() > 0 && dcqcn.increasePeriod.count() > 0 &&
              dcqcn.increaseBytes > 0 && dcqcn.leastRate > 0 && dcqcn.additiveStep > 0,
          "timers, the byte counter, the least rate and the additive step must be above 0");
}

// What is not a matter of the network, such as SIMVERBS_SRQ, still comes from the environment.
Config configFor(const NetworkOptions& options) {
  requireValid(options);
  Config config = Config::fromEnvironment();
  const auto mtu = static_cast<ibv_mtu>(std::countr_zero(options.mtu / 128));
  const PortConfig first = config.ports.front();
  const std::optional<Speed> speed =
      options.nominalBitsPerSecond > 0 ? Speed::of(static_cast<uint64_t>(options.nominalBitsPerSecond)) : first.speed;
  require(speed.has_value(), "the nominal speed must be one that a port can report, such as 400e9");
  const Link link = options.infiniBand ? Link::kInfiniBand : Link::kRoceIpv4;
  config.ports.assign(options.nicsPerHost, {0, *speed, link, mtu, first.dmaBuf});
  config.reorder = 0;
  config.maxQp = config.maxCq = options.maxQueuePairs;
  config.maxCqe = std::min(config.maxCqe, options.maxCompletions);
  config.checksPages = false;
  return config;
}

}  // namespace

VirtualNetwork::VirtualNetwork(const NetworkOptions& options)
    : config_(configFor(options)), world_(options), topology_(world_) {
  for (int host = 0; host < options.hosts; ++host) {
    for (int nic = 0; nic < options.nicsPerHost; ++nic) {
      moveGid({host, nic}, config_.gidOffset);
      setRate(NicId{host, nic}, options.bitsPerSecond);
    }
  }
  Process::instance().attach(*this);
}

VirtualNetwork::~VirtualNetwork() { Process::instance().detachNetwork(); }

Nic& VirtualNetwork::shownNic() {
  require(!processes_.empty(), "the network has no process yet; call startProcess", ENODEV);
  return *processes_.back().nic;
}

std::span<const Counters> VirtualNetwork::startProcess(std::span<const NicId> nics) {
  std::vector<Address> ports;
  for (const NicId nic : nics) {
    require(topology_.has(nic), "the network has no such NIC");
    ports.push_back(addressOf(nic));
  }
  SimulatedProcess& process = processes_.emplace_back();
  process.counters.resize(nics.size());
  process.nic = std::make_unique<Nic>(config_, static_cast<Medium&>(*this), ports, process.counters, processes_.size());
  showFaults(*process.nic);
  return process.counters;
}

Flow::Handle VirtualNetwork::openFlow(QueuePair& qp) {
  const Device& device = deviceOf(qp.context);
  return topology_.adapter(nicOf({device.host, device.index})).openFlow(qp);
}

void VirtualNetwork::charge(const Calls& calls) {
  const CallCosts& costs = world_.options.costs;
  processorTime_ += calls.doorbells * costs.doorbell + calls.requests * costs.request + calls.polls * costs.poll +
                    calls.completions * costs.completion;
}

// A NIC buffers little, so one that waits for PCIe is like one with a slower link.
void VirtualNetwork::setRate(NicId nic, double bitsPerSecond) {
  if (const double pcie = world_.options.pcieBitsPerSecond; pcie > 0) bitsPerSecond = std::min(bitsPerSecond, pcie);
  topology_.adapter(nic).egress().setRate(bitsPerSecond);
  topology_.toNic(nic).setRate(bitsPerSecond);
}

void VirtualNetwork::setRate(int leaf, int spine, double bitsPerSecond) {
  topology_.toSpine(leaf, spine).setRate(bitsPerSecond);
  topology_.toLeaf(leaf, spine).setRate(bitsPerSecond);
}

template <typename Change>
void VirtualNetwork::changeFaults(NicId nic, Change change) {
  Adapter& adapter = topology_.adapter(nic);
  Faults faults = adapter.faults();
  change(faults);
  adapter.setFaults(faults);
  for (SimulatedProcess& process : processes_) showFaults(*process.nic);
}

void VirtualNetwork::showFaults(Nic& nic) {
  for (Device& device : nic.devices()) {
    nic.update(device, topology_.adapter(nicOf({device.host, device.index})).faults().condition);
  }
}

void VirtualNetwork::setLink(NicId nic, bool up) {
  changeFaults(nic, [&](Faults& faults) { faults.condition.down = !up; });
}

void VirtualNetwork::setLoss(NicId nic, bool outbound, bool inbound) {
  changeFaults(nic, [&](Faults& faults) {
    faults.losesOutbound = outbound;
    faults.losesInbound = inbound;
  });
}

void VirtualNetwork::setPaused(NicId nic, bool paused) {
  changeFaults(nic, [&](Faults& faults) { faults.paused = paused; });
}

void VirtualNetwork::holdArrivals(NicId nic, bool hold) {
  changeFaults(nic, [&](Faults& faults) { faults.holdsArrivals = hold; });
}

void VirtualNetwork::moveGid(NicId nic, int emptySlots) {
  changeFaults(nic, [&](Faults& faults) { faults.condition.gids.move(emptySlots); });
}

void VirtualNetwork::failNic(NicId nic) {
  changeFaults(nic, [](Faults& faults) { faults.condition.failed = true; });
}

void VirtualNetwork::addBackground(int fromLeaf, int spine, int toLeaf, double bitsPerSecond) {
  const NetworkOptions& options = world_.options;
  require(bitsPerSecond > 0 && bitsPerSecond < options.bitsPerSecond, "a background flow must be slower than a link");
  const Route route{{&topology_.toSpine(fromLeaf, spine), &topology_.toLeaf(toLeaf, spine)}};
  const double gap = (options.mtu + options.headerBytes) * options.train * 8e9 / bitsPerSecond;
  backgrounds_.push_back({world_, Port(world_, nullptr), route, gap});
  backgrounds_.back().emit();
}

void VirtualNetwork::Background::emit() {
  const NetworkOptions& options = world.options;
  if (!link.isPaused()) link.enqueue(world.newFrame(route, options.mtu * options.train, options.mtu));
  const Time gap = std::llround(-std::log(1 - world.chance()) * meanGapNanoseconds);
  world.calendar.at<&Background::emit>(world.calendar.now() + gap, *this);
}

}  // namespace braid::sim
