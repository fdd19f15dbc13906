#pragma once

#include <deque>
#include <mutex>
#include <span>

#include "net/cm/host.h"

namespace braid {

// What NCCL sees as a NIC: a rail, or several that it has fused.
struct Device {
  std::string name;
  std::string rmaName;  // in the RMA table
  std::string pciPath;
  std::vector<size_t> rails;
  std::vector<int> members;  // their physical devices
  uint64_t guid = 0;
  int port = 0;
  int speedMbps = 0;
  int railId = -1;
  int planeId = -1;
  bool peerMemory = false;
  bool dmaBuf = false;
  bool forceFlush = false;  // its data and its completions take different ways through PCIe
};

// The host's device rails come first, and fused devices follow. A Device stays where it is for good, since NCCL keeps
// its strings.
class Devices {
 public:
  explicit Devices(const Host& host);

  int count() const;
  int physicalCount() const { return static_cast<int>(physical_); }
  const Device& at(int index) const;

  bool mayFuse() const { return host_.nccl.mergeNics != 0; }
  int fuse(std::span<const int> members);

  // An NCCL that has loaded the plugin anew would take fused devices for physical ones, and one that has not still
  // uses them. So they stop being counted, but work until fuse() takes their indices.
  void uncountFused();

 private:
  const Host& host_;
  size_t physical_ = 0;
  mutable std::mutex mutex_;
  std::deque<Device> storage_;
  std::vector<const Device*> byIndex_;
  size_t counted_ = 0;
};

}  // namespace braid
