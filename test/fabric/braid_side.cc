#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "engine_host.h"
#include "net/engine.h"

namespace braid::fabric {
namespace {

int startingHost = 0;

class BraidPlugin final : public Plugin {
 public:
  BraidPlugin(const sim::Network& network, std::vector<int> nics, const Environment& environment, Log::Sink sink)
      : nics_(std::move(nics)), clock_(network), engine_(environment, counting(std::move(sink)), clock_, kStepped) {}

  void* listen(int nic, Handle& handle) override {
    return reinterpret_cast<void*>(engine_.listen(/*client=*/0, deviceOf(nic), handle));
  }

  void* connect(int nic, Handle& handle) override {
    return static_cast<Comm*>(engine_.connect(/*client=*/0, deviceOf(nic), handle, /*trafficClass=*/-1));
  }

  void* accept(void* listener) override {
    const auto id = reinterpret_cast<Engine::ListenerId>(listener);
    Comm* const connection = engine_.accept(id);
    if (connection != nullptr) engine_.closeListener(id);
    return connection;
  }

  void* registerMemory(void* connection, std::span<std::byte> range) override {
    return as<Comm>(connection).registerMemory({range.data(), range.size()});
  }

  void expect(int peers) override { engine_.expect(peers); }

  void* send(void* connection, const Buffer& message) override {
    return as<SendComm>(connection).send({message.data, message.size}, message.tag, memoryOf(message));
  }

  void* receive(void* connection, std::span<const Buffer> group) override {
    std::array<ReceiveBuffer, kLargestGroup> buffers;
    std::transform(group.begin(), group.end(), buffers.begin(), [](const Buffer& buffer) {
      return ReceiveBuffer{buffer.data, buffer.size, buffer.tag, memoryOf(buffer)};
    });
    return as<RecvComm>(connection).receive(std::span(buffers).first(group.size()));
  }

  bool test(void* request, std::span<int, kLargestGroup> sizes) override {
    Request& tested = *static_cast<Request*>(request);
    return tested.comm->test(tested, sizes.data());
  }

  void step() override { engine_.step(); }
  Engine* engine() override { return &engine_; }

 private:
  Log::Sink counting(Log::Sink sink) {
    return [this, sink = std::move(sink)](Severity severity, const std::string& line) {
      warnings += severity != Severity::kInfo ? 1 : 0;
      sink(severity, line);
    };
  }
  template <typename T>
  static T& as(void* connection) {
    return static_cast<T&>(*static_cast<Comm*>(connection));
  }
  static const Memory* memoryOf(const Buffer& buffer) { return static_cast<const Memory*>(buffer.memory); }
  int deviceOf(int nic) const { return std::find(nics_.begin(), nics_.end(), nic) - nics_.begin(); }

  const std::vector<int> nics_;
  const NetworkClock clock_;
  Engine engine_;
};

Log::Sink sinkFor(const sim::Network& network, size_t rank, bool verbose) {
  return [&network, rank, verbose](Severity severity, const std::string& line) {
    if (!verbose && severity == Severity::kInfo) return;
    std::fputs(text("{:10.3f} ms rank {}: {}\n", toSeconds(network.clock()) * 1e3, rank, line).c_str(), stderr);
  };
}

}  // namespace

Side braidSide(Variables variables, bool verbose) {
  variables.insert(
      {{"BRAID_VERBS_LIBRARY", SIMVERBS_LIBRARY}, {"BRAID_TRANSPORT", "verbs"}, {"NCCL_SOCKET_IFNAME", "lo"}});
  return [variables = std::move(variables), verbose](sim::Network& network, const Placement& placement) {
    const MadeUpSysfs sysfs(placement.nicsPerRootPort);  // an engine reads it only as it starts
    Plugins plugins;
    for (const Seat& seat : placement.seats) {
      const auto neighbours = std::count_if(placement.seats.begin(), placement.seats.end(),
                                            [&](const Seat& other) { return other.host == seat.host; });
      Variables own = variables;
      own.insert({{"BRAID_SYSFS_ROOT", sysfs.root()}, {"LOCAL_WORLD_SIZE", std::to_string(neighbours)}});

      std::vector<sim::NicId> nics(seat.nics.size());
      for (size_t i = 0; i < nics.size(); ++i) nics[i] = {seat.host, seat.nics[i]};
      const std::span<const sim::Counters> counters = network.startProcess(nics);
      startingHost = seat.host;
      plugins.push_back(std::make_unique<BraidPlugin>(network, seat.nics, Environment(std::move(own)),
                                                      sinkFor(network, plugins.size(), verbose)));
      for (size_t i = 0; i < nics.size(); ++i) plugins.back()->counters[seat.nics[i]] = &counters[i];
    }
    return plugins;
  };
}

}  // namespace braid::fabric

// Engines tell hosts apart by their names, and ask for their own as they start.
extern "C" int gethostname(char* name, size_t length) noexcept {
  return std::snprintf(name, length, "h%d", braid::fabric::startingHost) < 0 ? -1 : 0;
}
