// NCCL's IB transport keeps little that is common to a process, so one loaded copy serves many ranks: it sees all their
// NICs as its own devices.
#include <filesystem>
#include <set>

#include "common/error.h"
#include "nccl/net.h"
#include "plugin.h"
#include "stock_library.h"

namespace braid::fabric {
namespace {

constexpr size_t kDevicesPerCopy = 32;

void check(ncclResult_t result, const char* call) {
  if (result == ncclSuccess) return;
  throw std::runtime_error(text("NCCL's {} returned {}; NCCL_DEBUG=WARN shows why", call, static_cast<int>(result)));
}

void ignoreLine(ncclDebugLogLevel, unsigned long, const char*, int, const char*, ...) {}
ncclResult_t ignoreEvent(void**, int, void*, int64_t, void*) { return ncclSuccess; }

// The loader maps a file only once, so any further copy must be another file.
std::string unloadedCopyOf(const std::string& library) {
  if (dlopen(library.c_str(), RTLD_LAZY | RTLD_NOLOAD) == nullptr) return library;
  const int fd = memfd_create("libnccl", MFD_CLOEXEC);  // stays open, so that no later copy has the same name
  if (fd < 0) throwErrno("make a file in memory");
  std::string path = text("/proc/self/fd/{}", fd);
  std::filesystem::copy_file(library, path, std::filesystem::copy_options::overwrite_existing);
  return path;
}

struct Device {
  const ncclNet_v12_t* net;
  void* context;
  int index;
  const sim::Counters* counters;
};

void loadCopy(const std::string& library, sim::Network& network, std::span<const sim::NicId> nics,
              std::map<sim::NicId, Device>& devices) {
  const auto* net = static_cast<const ncclNet_v12_t*>(StockLibrary(unloadedCopyOf(library)).find("ncclNetIb"));
  const std::span<const sim::Counters> counters = network.startProcess(nics);
  void* context = nullptr;
  ncclNetCommConfig_v12_t config{NCCL_NET_TRAFFIC_CLASS_UNDEF};
  check(net->init(&context, 0, &config, ignoreLine, ignoreEvent), "init");
  int count = 0;
  check(net->devices(&count), "devices");
  if (std::cmp_not_equal(count, nics.size())) {
    throw std::runtime_error(text("NCCL found {} of {} devices", count, nics.size()));
  }
  for (int i = 0; i < count; ++i) devices[nics[i]] = {net, context, i, &counters[i]};
}

class StockPlugin final : public Plugin {
 public:
  // They all belong to one copy.
  explicit StockPlugin(std::map<int, Device> devices)
      : devices_(std::move(devices)), net_(*devices_.begin()->second.net), context_(devices_.begin()->second.context) {
    for (const auto& [nic, device] : devices_) counters[nic] = device.counters;
  }

  void* listen(int nic, Handle& handle) override {
    void* listener = nullptr;
    check(net_.listen(context_, devices_.at(nic).index, handle.data(), &listener), "listen");
    return listener;
  }

  void* connect(int nic, Handle& handle) override {
    void* connection = nullptr;
    ncclNetDeviceHandle_v12_t* unused = nullptr;
    check(net_.connect(context_, devices_.at(nic).index, handle.data(), &connection, &unused), "connect");
    return connection;
  }

  void* accept(void* listener) override {
    void* connection = nullptr;
    ncclNetDeviceHandle_v12_t* unused = nullptr;
    check(net_.accept(listener, &connection, &unused), "accept");
    if (connection != nullptr) check(net_.closeListen(listener), "closeListen");
    return connection;
  }

  void* registerMemory(void* connection, std::span<std::byte> range) override {
    void* memory = nullptr;
    check(net_.regMr(connection, range.data(), range.size(), NCCL_PTR_HOST, &memory), "regMr");
    return memory;
  }

  void expect(int /*peers*/) override {}

  void* send(void* connection, const Buffer& message) override {
    void* request = nullptr;
    check(net_.isend(connection, message.data, message.size, message.tag, message.memory, nullptr, &request), "isend");
    return request;
  }

  void* receive(void* connection, std::span<const Buffer> group) override {
    std::array<void*, kLargestGroup> data;
    std::array<size_t, kLargestGroup> sizes;
    std::array<int, kLargestGroup> tags;
    std::array<void*, kLargestGroup> memories;
    std::array<void*, kLargestGroup> events{};
    for (size_t i = 0; i < group.size(); ++i) {
      data[i] = group[i].data;
      sizes[i] = group[i].size;
      tags[i] = group[i].tag;
      memories[i] = group[i].memory;
    }
    void* request = nullptr;
    check(net_.irecv(connection, group.size(), data.data(), sizes.data(), tags.data(), memories.data(), events.data(),
                     &request),
          "irecv");
    return request;
  }

  bool test(void* request, std::span<int, kLargestGroup> sizes) override {
    int done = 0;
    check(net_.test(request, &done, sizes.data()), "test");
    return done != 0;
  }

  void step() override {}

 private:
  const std::map<int, Device> devices_;
  const ncclNet_v12_t& net_;
  void* const context_;
};

}  // namespace

Side stockSide(std::string library) {
  // The simulated devices are not in sysfs, where NCCL would look for their order and their GIDs' versions.
  const Variables defaults{{"NCCL_IBVERBS_LIB", SIMVERBS_LIBRARY},
                           {"NCCL_SOCKET_IFNAME", "lo"},
                           {"NCCL_IB_GID_INDEX", "3"},
                           {"NCCL_IB_DEVICE_PCI_ORDER", "0"}};
  for (const auto& [name, value] : defaults) setenv(name.c_str(), value.c_str(), 0);

  return [library = std::move(library)](sim::Network& network, const Placement& placement) {
    std::map<int, std::set<int>> homesByHost;
    for (const Seat& seat : placement.seats) homesByHost[seat.host].insert(seat.homes.begin(), seat.homes.end());

    std::map<sim::NicId, Device> devices;
    std::vector<sim::NicId> nics;
    for (const auto& [host, homes] : homesByHost) {
      if (nics.size() + homes.size() > kDevicesPerCopy) loadCopy(library, network, std::exchange(nics, {}), devices);
      for (const int nic : homes) nics.push_back({host, nic});
    }
    loadCopy(library, network, nics, devices);

    Plugins plugins;
    for (const Seat& seat : placement.seats) {
      std::map<int, Device> own;
      for (const int nic : seat.homes) own[nic] = devices.at({seat.host, nic});
      plugins.push_back(std::make_unique<StockPlugin>(std::move(own)));
    }
    return plugins;
  };
}

}  // namespace braid::fabric
