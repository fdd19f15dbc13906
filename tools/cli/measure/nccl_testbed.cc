#include "cli/measure/nccl_testbed.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "cli/measure/nccl.h"
#include "common/error.h"

namespace braid::measure {
namespace {

using codec::decode;
using codec::encode;

std::string encodeRun(const TimedTrial& trial) {
  return encode(TrialRequest{static_cast<int>(trial.op), trial.bytes, trial.choice ? trial.choice->method.index() : -1,
                             trial.choice ? trial.choice->channels : 0, trial.iterations, trial.schedule});
}

std::string describe(const TimedTrial& trial) {
  return text("running {} of {} bytes with {}", nameOf(trial.op), trial.bytes,
              trial.choice             ? nameOf(*trial.choice)
              : trial.schedule.empty() ? "NCCL's choice"
                                       : trial.schedule);
}

}  // namespace

// A launcher may deal its ranks round the hosts, so they are sorted by host.
NcclTestbed::NcclTestbed(ranks::Coordinator& coordinator, const JobOptions& options)
    : coordinator_(coordinator), options_(options), everyone_(coordinator.size()) {
  std::iota(everyone_.begin(), everyone_.end(), 0);
  std::map<std::string, std::vector<int>> ranksOn;
  for (const int rank : everyone_) {
    std::vector<int>& neighbours = ranksOn[coordinator.hostOf(rank)];
    placeOnHost_.push_back(static_cast<int>(neighbours.size()));
    neighbours.push_back(rank);
  }
  std::ranges::stable_sort(everyone_, {}, [&](int rank) { return ranksOn.at(coordinator.hostOf(rank)).front(); });
}

int NcclTestbed::restart(const Variables& variables) {
  WorkerConfig config;
  for (const auto& [name, value] : variables) config.variables.push_back(text("{}={}", name, value));
  return start(std::move(config)).version;
}

NcclRelease NcclTestbed::start(WorkerConfig config) {
  stopWorkers();
  config.nccl = options_.nccl;
  config.bufferBytes = bufferBytesFor(options_.maxBytes, ranks());
  for (const int rank : everyone_) {
    config.placeOnHost = placeOnHost_[rank];
    send(rank, WorkerRequest::kStart, encode(config));
  }
  working_ = true;
  return decode<NcclRelease>(gather(everyone_, "starting CUDA").front());
}

tuner::Layout NcclTestbed::join(std::span<const int> members) {
  ask(members_, WorkerRequest::kLeave, {}, "destroying a communicator");
  members_.clear();
  for (const int member : members) members_.push_back(everyone_[member]);
  JoinRequest joining{ask({members_.data(), 1}, WorkerRequest::kMakeId, {}, "starting NCCL").front(), 0,
                      static_cast<int>(members.size())};
  for (const int rank : members_) {
    send(rank, WorkerRequest::kJoin, encode(joining));
    ++joining.rank;
  }
  const auto facts = decode<std::vector<int>>(gather(members_, "making a communicator").front());
  return {facts.at(0), facts.at(1), facts.at(2), facts.at(3)};
}

tuner::Offer NcclTestbed::offer(tuner::Op op, uint64_t bytes) {
  const TimedTrial trial{op, bytes};
  const auto bits =
      decode<std::vector<uint32_t>>(ask(members_, WorkerRequest::kOffer, encodeRun(trial), describe(trial))[0]);
  tuner::Offer offer;
  for (size_t i = 0; i < offer.us.size(); ++i) offer.us[i] = std::bit_cast<float>(bits.at(i));
  offer.rank();
  return offer;
}

// No rank starts the library before all have found it, or it would wait for those that have not.
LibrarySchedules NcclTestbed::librarySchedules() {
  LibrarySchedules found;
  for (const bool start : {false, true}) {
    const auto answers =
        ask(members_, WorkerRequest::kLibrarySchedules, encode(start), "starting the collective library");
    for (size_t i = 0; i < answers.size(); ++i) {
      found = decode<LibrarySchedules>(answers[i]);
      if (!found.error.empty()) return {.error = text("{}: {}", coordinator_.nameOf(members_[i]), found.error)};
    }
  }
  return found;
}

double NcclTestbed::time(const TimedTrial& trial) {
  int64_t slowestNs = 1;
  for (const std::string& answer : ask(members_, WorkerRequest::kTime, encodeRun(trial), describe(trial))) {
    slowestNs = std::max(slowestNs, decode<int64_t>(answer));
  }
  return static_cast<double>(slowestNs) / 1e3 / trial.iterations;
}

void NcclTestbed::verify(const TimedTrial& trial) {
  ask(members_, WorkerRequest::kVerify, encodeRun(trial), describe(trial));
}

void NcclTestbed::registerBuffers() { ask(members_, WorkerRequest::kRegister, {}, "registering buffers"); }

NetworkUse NcclTestbed::networkUse() {
  NetworkUse all;
  for (const std::string& answer : ask(everyone_, WorkerRequest::kNetworkUse, {}, "reading Braid's counters"))
    all += decode<NetworkUse>(answer);
  return all;
}

void NcclTestbed::finish() {
  stopWorkers();
  for (const int rank : everyone_) send(rank, WorkerRequest::kExit);
  // A rank whose worker is still exiting would take our hanging up for a failure.
  coordinator_.awaitHangUps();
}

void NcclTestbed::stopWorkers() {
  members_.clear();
  if (std::exchange(working_, false)) ask(everyone_, WorkerRequest::kStop, {}, "stopping NCCL");
}

void NcclTestbed::send(int rank, WorkerRequest::Kind kind, std::string body) {
  coordinator_.send(rank, encode(WorkerRequest{kind, std::move(body)}));
}

std::vector<std::string> NcclTestbed::ask(std::span<const int> who, WorkerRequest::Kind kind, const std::string& body,
                                          std::string_view doing) {
  for (const int rank : who) send(rank, kind, body);
  return gather(who, doing);
}

std::vector<std::string> NcclTestbed::gather(std::span<const int> who, std::string_view doing) {
  try {
    return coordinator_.gather(who);
  } catch (const std::runtime_error& error) {
    throw Error(Fault::kRemote, "while {}: {}", doing, error.what());
  }
}

}  // namespace braid::measure
