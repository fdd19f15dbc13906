#include "process.h"

#include <cinttypes>
#include <cstdio>

#include "virtual/network.h"

namespace braid::sim {
namespace {

constexpr std::pair<const char*, uint64_t Counters::*> kCounterFields[] = {
    {"sendDoorbells", &Counters::sendDoorbells},
    {"recvDoorbells", &Counters::recvDoorbells},
    {"sendRequests", &Counters::sendRequests},
    {"recvRequests", &Counters::recvRequests},
    {"sendCompletions", &Counters::sendCompletions},
    {"recvCompletions", &Counters::recvCompletions},
    {"errorCompletions", &Counters::errorCompletions},
    {"bytesWritten", &Counters::bytesWritten},
    {"bytesReceived", &Counters::bytesReceived},
    {"reads", &Counters::reads},
    {"rnrWaits", &Counters::rnrWaits},
    {"registrationsLive", &Counters::registrationsLive},
    {"registrationsTotal", &Counters::registrationsTotal},
    {"registrationsRelaxed", &Counters::registrationsRelaxed},
    {"registrationsDmaBuf", &Counters::registrationsDmaBuf},
    {"qpsLive", &Counters::qpsLive},
    {"qpsTotal", &Counters::qpsTotal},
    {"eceSet", &Counters::eceSet},
    {"lastTrafficClass", &Counters::lastTrafficClass},
    {"lastServiceLevel", &Counters::lastServiceLevel},
    {"cqsLive", &Counters::cqsLive},
    {"pinnedBytes", &Counters::pinnedBytes},
    {"lastFlowLabel", &Counters::lastFlowLabel},
    {"bytesOnSecondMember", &Counters::bytesOnSecondMember},
    {"registrationsDataDirect", &Counters::registrationsDataDirect},
    {"qpModifications", &Counters::qpModifications},
};
static_assert(std::size(kCounterFields) * sizeof(uint64_t) == sizeof(Counters));

__attribute__((destructor)) void unload() { Process::instance().atExit(); }

}  // namespace

Process* Process::current_ = [] {
  pthread_atfork(nullptr, nullptr, [] { current_ = new Process(current_); });
  return new Process(nullptr);
}();

Process& Process::instance() { return *current_; }

Nic& Process::liveNic() {
  if (live_ == nullptr) {
    Config config = Config::fromEnvironment();
    if (!config.counters.empty()) makeDirectory(config.counters);
    counterDirectory_ = config.counters;
    live_ = std::make_unique<LiveMedium>(std::move(config), counters_);
    portCount_ = std::max(portCount_, live_->nic().devices().size());
  }
  return live_->nic();
}

void Process::attach(VirtualNetwork& network) {
  const std::lock_guard held(mutex_);
  require(network_ == nullptr && live_ == nullptr, "the process already has devices", EBUSY);
  network_ = &network;
}

void Process::detachNetwork() {
  const std::lock_guard held(mutex_);
  network_ = nullptr;
}

ibv_device** Process::listDevices(int* count) {
  const std::lock_guard held(mutex_);
  std::vector<Device>& devices = (network_ != nullptr ? network_->shownNic() : liveNic()).devices();
  auto** list = new ibv_device* [devices.size() + 1] {};
  for (size_t i = 0; i < devices.size(); ++i) list[i] = &devices[i];
  if (count != nullptr) *count = devices.size();
  holders_.insert(list);
  return list;
}

void Process::freeList(ibv_device** list) {
  const std::lock_guard held(mutex_);
  holders_.erase(list);
  if (holders_.empty()) live_.reset();
  delete[] list;
}

Context& Process::open(Device& device) {
  const std::lock_guard held(mutex_);
  require(network_ != nullptr || (live_ != nullptr && &device.nic == &live_->nic()),
          "the device is a parent process's; call ibv_get_device_list again", ENODEV);
  const Nic::Lock nicHeld = device.nic.lock();
  Context& context = device.nic.open(device);
  holders_.insert(&context);
  return context;
}

void Process::close(Context& context) {
  const std::lock_guard held(mutex_);
  require(holders_.erase(&context) != 0, "this process has no such open device");
  {
    Nic& nic = deviceOf(&context).nic;
    const Nic::Lock nicHeld = nic.lock();
    nic.close(context);
  }
  if (holders_.empty()) live_.reset();
}

std::optional<Counters> Process::counters(int port) {
  const std::lock_guard held(mutex_);
  if (static_cast<size_t>(port) >= portCount_) return std::nullopt;
  const Nic::Lock nicHeld = live_ ? live_->nic().lock() : Nic::Lock();
  return counters_[port];
}

void Process::atExit() {
  const std::lock_guard held(mutex_);
  const Nic::Lock nicHeld = live_ ? live_->nic().lock() : Nic::Lock();
  if (!counterDirectory_.empty()) writeCounters();
  if (live_) unlink(live_->inboxPath().c_str());
}

void Process::writeCounters() const {
  const std::string path = counterDirectory_ + "/simverbs-" + std::to_string(getpid()) + ".json";
  FILE* const file = std::fopen(path.c_str(), "we");
  if (file != nullptr) {
    std::fprintf(file, "{\"pid\": %d, \"ports\": [", getpid());
    for (size_t port = 0; port < portCount_; ++port) {
      std::fprintf(file, "%s\n  {\"device\": \"%s\"", port == 0 ? "" : ",", deviceName(port).c_str());
      for (const auto& field : kCounterFields) {
        std::fprintf(file, ", \"%s\": %" PRIu64, field.first, counters_[port].*field.second);
      }
      std::fputc('}', file);
    }
    std::fputs("\n]}\n", file);
  }
  if (file == nullptr || std::fclose(file) != 0) std::perror(("simverbs: cannot write " + path).c_str());
}

}  // namespace braid::sim
