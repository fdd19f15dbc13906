#include "host_pair.h"

#include <fstream>

namespace braid::fabric {
namespace {

using namespace std::chrono_literals;

constexpr Nanoseconds kShortestStep = 10us;

std::unique_ptr<sim::Network> makeNetwork(const HostPair::Options& options) {
  setenv("SIMVERBS_QUIET", "1", /*overwrite=*/0);
  return sim::Network::make({.seed = options.seed,
                             .nicsPerHost = options.nics,
                             .bitsPerSecond = options.bitsPerSecond,
                             .maxCompletions = options.maxCompletions});
}

// Its NICs claim 1 Gbit/s, and reach GPU memory.
const std::string& sysfsWith(int nicsPerRootPort) {
  static std::map<int, MadeUpSysfs> made;
  const auto [entry, isNew] = made.try_emplace(nicsPerRootPort, nicsPerRootPort);
  for (int nic = 0; isNew && nic < HostPair::kMostNics; ++nic) {
    const std::string port = text("{}/class/infiniband/sim{}/ports/1", entry->second.root(), nic);
    std::filesystem::create_directories(port);
    std::ofstream(port + "/rate") << "1 Gb/sec\n";
  }
  if (isNew) {
    std::filesystem::create_directories(entry->second.root() + "/module/nvidia_peermem");
    std::ofstream(entry->second.root() + "/module/nvidia_peermem/version") << "1\n";
  }
  return entry->second.root();
}

}  // namespace

HostPair::HostPair(const Options& options)
    : longestStep(options.longestStep),
      options_(options),
      random_(options.seed),
      network_(makeNetwork(options)),
      clock_(*network_) {
  Variables variables = options.variables;
  variables.insert({{"BRAID_VERBS_LIBRARY", SIMVERBS_LIBRARY},
                    {"NCCL_SOCKET_IFNAME", "lo"},
                    {"BRAID_TCP_WORKERS", "0"},
                    {"BRAID_SYSFS_ROOT", sysfsWith(options.nicsPerRootPort)}});
  for (int rank = 0; rank < 2; ++rank) {
    std::vector<sim::NicId> nics(options.nics);
    for (int nic = 0; nic < options.nics; ++nic) nics[nic] = {rank, nic};
    ranks_[rank].counters = network_->startProcess(nics);
    for (const sim::NicId nic : options.downAtStart) {
      if (nic.host == rank) network_->setLink(nic, /*up=*/false);
    }
    for (const auto& [name, value] : rank == 1 ? options.secondRanks : Variables()) variables[name] = value;
    const auto sink = [this, rank](Severity /*severity*/, const std::string& line) {
      log += text("{:10.3f} ms rank {}: {}\n", toSeconds(now()) * 1e3, rank, line);
    };
    ranks_[rank].engine = std::make_unique<Engine>(Environment(variables), sink, clock_, kStepped,
                                                   std::make_unique<SlowStaging>(random_, staging));
  }
}

Flow& HostPair::connect(int from, const Flow::Shape& shape, int primary, const std::function<void()>& eachStep) {
  Flow flow(shape, random_);
  flow.out.rank = from;
  flow.in.rank = 1 - from;
  Engine& sender = *ranks_[from].engine;
  Engine& receiver = *ranks_[1 - from].engine;
  std::array<std::byte, Handle::kBytes> handle;
  const Engine::ListenerId listener = receiver.listen(client, primary, handle);
  runUntil(
      [&] {
        eachStep();
        if (flow.out.connection == nullptr && !stopped[from])
          flow.out.connection = sender.connect(client, primary, handle, -1);
        if (flow.in.connection == nullptr && !stopped[1 - from]) flow.in.connection = receiver.accept(listener);
        return flow.in.connection != nullptr;
      },
      60s);
  receiver.closeListener(listener);
  for (Flow::End* end : {&flow.out, &flow.in}) {
    end->pool = &ranks_[end->rank].pool;
    const std::span<std::byte> all = end->pool->all();
    end->memory = end->connection->registerMemory({all.data(), all.size(), options_.gpuMemory[end->rank]});
  }
  receivedAt_ = now();
  return flows_.emplace_back(std::move(flow));
}

bool HostPair::close(Flow::End& end) {
  if (end.connection == nullptr) return true;
  if (end.memory != nullptr) end.connection->deregisterMemory(std::exchange(end.memory, nullptr));
  if (!end.connection->drain()) return false;
  ranks_[end.rank].engine->close(std::exchange(end.connection, nullptr));
  return true;
}

bool HostPair::visit(int rank) {
  ranks_[rank].engine->step();
  bool active = alsoVisit && alsoVisit(rank);
  for (Flow& flow : flows_) {
    if (flow.out.rank == rank && flow.out.memory != nullptr) active |= flow.send();
    if (flow.in.rank != rank || flow.in.memory == nullptr) continue;
    const size_t before = flow.in.done;
    active |= flow.receive();
    if (flow.in.done != before) longestStall_ = std::max(longestStall_, now() - std::exchange(receivedAt_, now()));
  }
  return active;
}

void HostPair::step() {
  bool active = false;
  for (int rank = 0; rank < 2; ++rank) active |= !stopped[rank] && visit(rank);
  pause_ = active ? kShortestStep : std::clamp(2 * pause_, kShortestStep, longestStep);
  network_->advanceTo(now() + pause_);
}

void HostPair::run(Nanoseconds time) {
  for (const Nanoseconds end = now() + time; now() < end;) step();
}

Nanoseconds HostPair::runUntil(const std::function<bool()>& reached, Nanoseconds limit) {
  const Nanoseconds start = now();
  while (!reached()) {
    if (now() - start > limit) throw std::runtime_error(text("it hangs: no end after {:g} s", toSeconds(limit)));
    step();
  }
  return now() - start;
}

bool HostPair::holdsNothing() const {
  return staging.holds == 0 && std::all_of(ranks_.begin(), ranks_.end(), [](const Rank& rank) {
           return std::all_of(rank.counters.begin(), rank.counters.end(), [](const sim::Counters& nic) {
             return nic.qpsLive == 0 && nic.cqsLive == 0 && nic.registrationsLive <= 1;  // the NIC's scratch page
           });
         });
}

void HostPair::finish() {
  for (Flow& flow : flows_) flow.wrapUp();
  const auto isOver = [](Flow& flow) {
    return (flow.in.memory == nullptr || flow.isDone(flow.in)) && (flow.out.memory == nullptr || flow.isDone(flow.out));
  };
  runUntil([&] { return std::all_of(flows_.begin(), flows_.end(), isOver); }, 60s);
  for (Flow& flow : flows_) runUntil([&] { return close(flow.in) && close(flow.out); }, 2s);
  try {
    runUntil([&] { return holdsNothing(); }, 10s);
  } catch (const std::runtime_error&) {
    throw std::runtime_error("it leaks: queues, registrations or staging outlive the connections");
  }
  for (const Rank& rank : ranks_) rank.pool.requireBlank();
}

Nanoseconds HostPair::takeLongestStall() { return std::max(std::exchange(longestStall_, {}), now() - receivedAt_); }

size_t HostPair::linesWith(std::string_view words) const {
  size_t count = 0;
  for (size_t at = log.find(words); at != std::string::npos; at = log.find(words, at + 1)) ++count;
  return count;
}

}  // namespace braid::fabric
