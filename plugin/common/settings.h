// The BRAID_* variables. They are declared in one table, in settings.cc.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/address.h"
#include "common/environment.h"
#include "common/limits.h"
#include "common/log.h"

namespace braid {

inline constexpr int kMostRanks = 1 << 20;  // that the tuner knows of, in a communicator or a partition

enum class TransportChoice { kAuto, kVerbs, kTcp };
enum class Weighting { kMeasured, kNominal, kEqual };
enum class Borrowing { kAuto, kOff, kNear, kAll };
enum class AutoSwitch { kAuto, kOn, kOff };
enum class PlanePlace { kAuto, kGpu, kHost };

struct Groups {
  bool on = true;
  std::optional<int> width;  // unset: it adapts
};

// One entry of BRAID_ROUTES: the local end of a route.
struct NamedRoute {
  std::string entry;  // as written, for errors
  std::string device;
  std::optional<int> port;
  std::optional<int> gidIndex;
  std::optional<Address> address;
  std::optional<double> weight;
  std::optional<int> lanes;
};

struct Settings {
  // The network's settings. Throws on a bad value, and warns of unknown names.
  static Settings read(const Environment& environment, Log& log);
  // The tuner's alone, since either plugin may be used without the other. Throws on a bad value.
  static Settings readForTuner(const Environment& environment);
  static std::vector<std::string_view> names();

  TransportChoice transport = TransportChoice::kAuto;
  std::vector<NamedRoute> routes;
  std::optional<int> lanes;
  Weighting weighting = Weighting::kMeasured;
  Borrowing borrowing = Borrowing::kAuto;
  Groups groups;
  bool spray = true;
  bool repath = true;
  bool slicing = true;
  int batch = 8;
  std::optional<int> tcpWorkers;
  int tcpEagerBytes = kMaxEagerBytes;
  std::string tcpCongestion = "auto";
  bool gpuDirect = true;
  bool registrationCache = true;
  int connectTimeoutMs = 60'000;
  int probeTimeoutMs = 25'000;  // a fifth of it outlasts one retransmission at NCCL's default timeout
  bool failover = true;
  int silenceMs = 150;
  std::optional<int> routeTimeoutMs;
  int stagingDelayMs = 3000;
  bool counters = true;
  AutoSwitch summary = AutoSwitch::kAuto;
  std::string incidentFolder;
  int stallMs = 10'000;
  std::string traceFolder;
  int traceMib = 256;
  AutoSwitch profiling = AutoSwitch::kAuto;
  std::string cudaLibrary = "libcuda.so.1";
  std::string verbsLibrary = "libibverbs.so.1";
  std::string sysfsRoot = "/sys";

  // The tuner's, the RMA table's and the collective library's.
  bool oneSided = false;
  std::string profile;
  std::optional<int> partitionSize;
  std::string allToAll = "auto";
  std::string schedules;
  int scratchKib = 65'536;
  std::optional<int> offloadWorkers;
  std::optional<int> offloadSlotKib;
  PlanePlace offloadPlanes = PlanePlace::kAuto;
  int offloadTimeoutMs = 600'000;
};

}  // namespace braid
