// A switched RoCE v2 network in virtual time, behind the simulated libibverbs. See docs/contributing/fabric.md.
#pragma once

#include <simverbs.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <memory>
#include <span>
#include <stdexcept>

namespace braid::sim {

using Nanoseconds = std::chrono::nanoseconds;

// DCQCN. The steps are shares of the line rate.
struct RateControl {
  bool enabled = true;
  uint64_t markFromBytes = 400'000;   // Kmin
  uint64_t markAllBytes = 1'600'000;  // Kmax
  double markProbability = 0.2;       // Pmax
  Nanoseconds notificationGap = std::chrono::microseconds(50);
  Nanoseconds alphaPeriod = std::chrono::microseconds(55);
  Nanoseconds increasePeriod = std::chrono::microseconds(55);
  uint64_t increaseBytes = 10'000'000;
  int fastRecoverySteps = 5;
  double gain = 1.0 / 256;
  double additiveStep = 0.001;
  double hyperStep = 0.01;
  double leastRate = 0.001;
};

// The processor time that verbs calls take.
struct CallCosts {
  Nanoseconds doorbell{};    // each ibv_post_send
  Nanoseconds request{};     // each work request, for either queue
  Nanoseconds poll{};        // each ibv_poll_cq
  Nanoseconds completion{};  // each entry that it returns

  // Round figures for a user-space driver. They are fitted to no hardware.
  static CallCosts usual() { return {Nanoseconds(200), Nanoseconds(30), Nanoseconds(20), Nanoseconds(50)}; }
};

struct NetworkOptions {
  uint64_t seed = 1;

  int hosts = 2;
  int nicsPerHost = 1;
  int leaves = 1;
  int spines = 0;            // each has one link to every leaf
  bool wiredByRail = false;  // NIC r of every host is on leaf r; otherwise each leaf has a block of whole hosts

  double bitsPerSecond = 100e9;  // of every link
  Nanoseconds linkDelay = std::chrono::microseconds(1);
  uint32_t mtu = 4096;
  uint32_t headerBytes = 82;  // Ethernet with its preamble and gap, IPv4, UDP, BTH and ICRC
  uint32_t train = 1;         // packets of one message that travel as one, for speed

  uint64_t bufferBytes = 32'000'000;  // of each switch
  bool pfc = true;
  double pauseShare = 0.11;  // an ingress is paused while it holds more than this share of the free buffer
  Nanoseconds lossTimeout = std::chrono::milliseconds(1);  // for a loss that no later packet reveals
  RateControl dcqcn;

  int maxQueuePairs = 65535;     // and completion queues, for each NIC in a process
  int maxCompletions = 4194303;  // max_cqe

  bool infiniBand = false;          // changes the ports' link layer and addresses, and not the switches
  double nominalBitsPerSecond = 0;  // what ports report; 0 leaves that to SIMVERBS_SPEED
  double pcieBitsPerSecond = 0;     // the most that a NIC moves each way; 0 is no limit
  CallCosts costs;

  double nicBitsPerSecond() const {
    return pcieBitsPerSecond > 0 ? std::min(bitsPerSecond, pcieBitsPerSecond) : bitsPerSecond;
  }
  int leafOf(int host, int nic) const { return wiredByRail ? nic % leaves : host * leaves / hosts; }
  // The share of a link's rate that full packets leave for payload.
  double efficiency() const { return static_cast<double>(mtu) / (mtu + headerBytes); }
};

// Both count from 0. The device is `sim<nic>`.
struct NicId {
  int host = 0;
  int nic = 0;

  bool operator<(const NicId& other) const { return host != other.host ? host < other.host : nic < other.nic; }
};

struct NetworkStatistics {
  uint64_t pauses = 0;
  uint64_t marks = 0;
  uint64_t rateCuts = 0;
  uint64_t drops = 0;
  uint64_t bytesFromNics = 0;    // with headers
  uint64_t bytesOverSpines = 0;  // of those
};

// While one exists, it replaces the real-time fabric in this process, and nothing moves except in advanceTo. Use it
// and its devices from one thread, and close them before it goes. A bad argument throws.
class Network {
 public:
  static std::unique_ptr<Network> make(const NetworkOptions& options);
  virtual ~Network() = default;

  // Starts a simulated process with these devices, which ibv_get_device_list shows until the next call. Any number of
  // processes may share a NIC. Returns the process's counters for each.
  virtual std::span<const Counters> startProcess(std::span<const NicId> nics) = 0;
  // RDMA writes into this range take their time, but copy nothing.
  virtual void setHollow(std::span<const std::byte> range) = 0;

  // Starts at 0. The reference stays current.
  virtual const Nanoseconds& clock() const = 0;
  virtual void advanceTo(Nanoseconds time) = 0;
  // What verbs calls have cost since the last call. The clock does not move for them.
  virtual Nanoseconds takeProcessorTime() = 0;

  // Both directions of a link.
  virtual void setRate(NicId nic, double bitsPerSecond) = 0;
  virtual void setRate(int leaf, int spine, double bitsPerSecond) = 0;
  // Other tenants' packets, at random intervals. They obey pauses, but not marks.
  virtual void addBackground(int fromLeaf, int spine, int toLeaf, double bitsPerSecond) = 0;

  // Faults, for every process on the NIC. They combine, and each ends only by its own call. A lost packet is sent
  // again after its queue pair's timeout, or when a later one brings a NAK.

  // A pulled cable: loses everything, with IBV_PORT_DOWN and IBV_EVENT_PORT_ERR, and later IBV_EVENT_PORT_ACTIVE.
  virtual void setLink(NicId nic, bool up) = 0;
  // Silently loses every packet in these directions, acknowledgements included.
  virtual void setLoss(NicId nic, bool outbound, bool inbound) = 0;
  // A pause storm: the NIC sends nothing, and arrivals wait as below.
  virtual void setPaused(NicId nic, bool paused) = 0;
  // Packets for the NIC wait with a copy of their payload. They arrive in order, whatever became of their senders.
  virtual void holdArrivals(NicId nic, bool hold) = 0;
  // Puts the addresses after so many empty slots, with IBV_EVENT_GID_CHANGE; -1 takes the routable ones away. Queue
  // pairs that are connected through a slot that changes lose every packet from then on.
  virtual void moveGid(NicId nic, int emptySlots) = 0;
  // IBV_EVENT_DEVICE_FATAL, for good. Nothing more completes, posts and new queue pairs give EIO, and destroying works.
  virtual void failNic(NicId nic) = 0;

  virtual const NetworkStatistics& statistics() const = 0;
  virtual uint64_t bytesToSpine(int leaf, int spine) const = 0;
  // The longest queue at the switch port that leads to a NIC, since the last call.
  virtual uint64_t takePeakQueueBytes(NicId nic) = 0;
};

extern "C" Network* simverbs_make_network(const NetworkOptions* options);

inline std::unique_ptr<Network> Network::make(const NetworkOptions& options) {
  std::unique_ptr<Network> network(simverbs_make_network(&options));
  if (network == nullptr) throw std::invalid_argument("the simulator refused the network, and said why on stderr");
  return network;
}

}  // namespace braid::sim
