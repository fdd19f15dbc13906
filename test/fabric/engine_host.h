// What a real engine needs around it on the virtual network.
#pragma once

#include <filesystem>

#include "common/clock.h"
#include "common/error.h"
#include "common/event_loop.h"
#include "plugin.h"

namespace braid::fabric {

inline constexpr EventLoop::Stepped kStepped{.blockingCall = std::chrono::microseconds(200)};

class NetworkClock final : public Clock {
 public:
  explicit NetworkClock(const sim::Network& network) : elapsed_(network.clock()) {}
  Time now() const override { return Time(kUptime + elapsed_); }

 private:
  // No real clock is near 0, which code may use for "long ago".
  static constexpr std::chrono::hours kUptime{1};

  const Nanoseconds& elapsed_;
};

// The PCI tree of a GPU server: each root port has a switch, with a few NICs below it.
class MadeUpSysfs {
 public:
  explicit MadeUpSysfs(int nicsPerRootPort) : root_(std::filesystem::temp_directory_path() / "braid-fabric-XXXXXX") {
    if (mkdtemp(root_.data()) == nullptr) throwErrno("make a temporary directory");
    for (int nic = 0; nic < kMostNics; ++nic) {
      const int bus = nic / nicsPerRootPort * nicsPerRootPort * kBusesPerNic;
      const int slot = nic % nicsPerRootPort;
      const std::filesystem::path device = text(
          "{}/devices/pci0000:{:02x}/0000:{:02x}:01.0/0000:{:02x}:00.0/0000:{:02x}:{:02x}.0/"
          "0000:{:02x}:00.0",
          root_, bus, bus, bus + 1, bus + 2, slot, bus + 3 + slot);
      const std::filesystem::path entry = text("{}/class/infiniband/sim{}", root_, nic);
      std::filesystem::create_directories(device);
      std::filesystem::create_directories(entry);
      std::filesystem::create_directory_symlink(device, entry / "device");
    }
  }
  MadeUpSysfs(const MadeUpSysfs&) = delete;
  MadeUpSysfs& operator=(const MadeUpSysfs&) = delete;
  ~MadeUpSysfs() {
    std::error_code ignored;
    std::filesystem::remove_all(root_, ignored);
  }

  const std::string& root() const { return root_; }

 private:
  static constexpr int kMostNics = 16;
  static constexpr int kBusesPerNic = 8;

  std::string root_;
};

}  // namespace braid::fabric
