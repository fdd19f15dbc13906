// The exported tuner tables. Each adapter is named for the version that brought its signature.
#include <nccl/tuner.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <memory>
#include <span>

#include "abi/tuner_calls.h"
#include "common/settings.h"

namespace braid::nccl {
namespace {

using tuner::Method;
using tuner::Protocol;

// What NCCL holds as its context. A communicator that is left to NCCL has none.
struct Communicator {
  void* context = nullptr;  // openTuner's
  tuner::Layout layout;
  bool userChose = false;      // NCCL_ALGO or NCCL_PROTO is set, which only v2 does not show in its calls
  bool hasAllGatherV = false;  // as NCCL may from v5
};

bool addsUp(const tuner::Layout& layout) {
  if (layout.domains < 1 || layout.fewest < 1 || layout.fewest > layout.most) return false;
  const int64_t others = layout.domains - 1;
  return layout.most + others * layout.fewest <= layout.ranks && layout.ranks <= layout.fewest + others * layout.most;
}

tuner::Layout layoutOf(int ranks, int nodes, const ncclNvlDomainInfo_v5_t* facts) {
  if (facts != nullptr) {
    const tuner::Layout told{ranks, facts->nNvlDomains, facts->minRanksPerNvlDomain, facts->maxRanksPerNvlDomain};
    if (addsUp(told)) return told;
  }
  return tuner::Layout::even(ranks, nodes);
}

ncclResult_t openCommunicator(size_t ranks, size_t nodes, const ncclNvlDomainInfo_v5_t* domains, bool hasAllGatherV,
                              ncclDebugLogger_t logger, void** context) {
  *context = nullptr;
  if (nodes == 0 || nodes > ranks || ranks > kMostRanks) {
    if (logger != nullptr) {
      logger(NCCL_LOG_INFO, NCCL_INIT | NCCL_TUNING, "braid", 0,
             "NET/Braid: tuner: %zu ranks on %zu nodes are left to NCCL", ranks, nodes);
    }
    return ncclSuccess;
  }
  std::unique_ptr<Communicator> communicator(new (std::nothrow) Communicator{
      .layout = layoutOf(static_cast<int>(ranks), static_cast<int>(nodes), domains),
      .userChose = std::getenv("NCCL_ALGO") != nullptr || std::getenv("NCCL_PROTO") != nullptr,
      .hasAllGatherV = hasAllGatherV});
  if (!communicator) return ncclSystemError;
  const ncclResult_t result = openTuner(communicator->layout, logger, &communicator->context);
  if (result == ncclSuccess) *context = communicator.release();
  return result;
}

ncclResult_t init2(size_t ranks, size_t nodes, ncclDebugLogger_t logger, void** context) {
  return openCommunicator(ranks, nodes, nullptr, /*hasAllGatherV=*/false, logger, context);
}

ncclResult_t init5(void** context, uint64_t /*commId*/, size_t ranks, size_t nodes, ncclDebugLogger_t logger,
                   ncclNvlDomainInfo_v5_t* domains, ncclTunerConstants_v5_t* /*constants*/) {
  return openCommunicator(ranks, nodes, domains, /*hasAllGatherV=*/true, logger, context);
}

ncclResult_t destroy2(void* context) {
  const std::unique_ptr<Communicator> communicator(static_cast<Communicator*>(context));
  if (communicator) closeTuner(communicator->context);
  return ncclSuccess;
}

bool isTuned(ncclFunc_t function) { return function >= 0 && function < tuner::kTunedOps; }

// All that NCCL 2.21 might be able to run. A rule for one of these holds back later rules, as it does from v3.
tuner::Offer conceivable(ncclFunc_t function, bool oneNode, bool collNet, bool nvls) {
  tuner::Offer offer;
  const bool allReduce = function == ncclFuncAllReduce;
  // By algorithm: tree, ring, the two of CollNet, the two of NVLS, and PAT.
  const std::array<bool, tuner::kAlgorithms> possible{
      true, true, collNet, collNet, nvls && (oneNode || (collNet && allReduce)), nvls && !oneNode, false};
  for (int i = 0; i < tuner::kMethods; ++i) {
    if (possible[i / tuner::kProtocols] && exists(static_cast<tuner::Op>(function), Method::at(i))) offer.us[i] = 0;
  }
  return offer;
}

ncclResult_t getCollInfo2(void* context, ncclFunc_t function, size_t bytes, int hasCollNet, int hasNvls, int pipelined,
                          int* algorithm, int* protocol, int* channels) {
  const auto* communicator = static_cast<const Communicator*>(context);
  if (communicator == nullptr || communicator->userChose || communicator->layout.ranks == 1 || !isTuned(function)) {
    return ncclSuccess;
  }
  const tuner::Offer offer = conceivable(function, communicator->layout.domains == 1, hasCollNet != 0, hasNvls != 0);
  const auto choice = advise(communicator->context, {static_cast<tuner::Op>(function), bytes, pipelined}, offer);
  if (!choice || !offer.has(choice->method)) return ncclSuccess;
  // NCCL 2.21 runs what it is told unchecked. Only ring and tree are sure to have channels, and LL128 corrupts data on
  // hardware that is not fit for it.
  if (!choice->method.takesChannels() || choice->method.protocol == Protocol::kLl128) return ncclSuccess;
  *algorithm = static_cast<int>(choice->method.algorithm);
  *protocol = static_cast<int>(choice->method.protocol);
  if (choice->channels > 0) *channels = choice->channels;
  return ncclSuccess;
}

// NCCL's estimates. Its rows and columns may be fewer or more than those that Braid knows.
class CostTable {
 public:
  CostTable(float** costs, int algorithms, int protocols)
      : costs_(reinterpret_cast<float*>(costs), static_cast<size_t>(algorithms) * protocols), protocols_(protocols) {}

  // It has no favourite unless Braid knows what NCCL would run.
  tuner::Offer offer() const {
    tuner::Offer known;
    const bool allKnown = protocols_ == tuner::kProtocols && costs_.size() <= known.us.size();
    if (allKnown) std::ranges::copy(costs_, known.us.begin());
    for (int i = 0; !allKnown && i < tuner::kMethods; ++i) {
      if (const float* cost = find(Method::at(i))) known.us[i] = *cost;
    }
    known.rank();
    if (allKnown || !known.favourite) return known;
    const auto beats = [lowest = *find(*known.favourite)](float cost) { return cost >= 0 && cost < lowest; };
    if (std::ranges::any_of(costs_, beats)) known.favourite.reset();
    return known;
  }

  // For a method on offer. It wins by the least possible, since ncclGroupSimulateEnd reports the winning cost.
  void favour(Method method, Method favourite) {
    if (method == favourite) return;
    const float lowest = *find(favourite);
    // Nothing is below 0, so rivals there must make way.
    if (lowest == 0) std::replace(costs_.begin(), costs_.end(), 0.0F, std::numeric_limits<float>::min());
    *find(method) = std::nextafter(lowest, 0.0F);
  }

 private:
  float* find(Method method) const {
    const auto protocol = static_cast<size_t>(method.protocol);
    const size_t index = static_cast<size_t>(method.algorithm) * protocols_ + protocol;
    return protocol < protocols_ && index < costs_.size() ? &costs_[index] : nullptr;
  }

  std::span<float> costs_;
  size_t protocols_;
};

ncclResult_t steer(void* context, ncclFunc_t function, size_t bytes, int pipelined, float** costs, int algorithms,
                   int protocols, std::optional<bool> registered, int* channels) {
  if (context == nullptr || costs == nullptr || algorithms < 1 || protocols < 1 || !isTuned(function)) {
    return ncclSuccess;
  }
  CostTable table(costs, algorithms, protocols);
  const tuner::Offer offer = table.offer();
  if (!offer.favourite) return ncclSuccess;
  const auto& communicator = *static_cast<const Communicator*>(context);
  const auto choice =
      advise(communicator.context, {static_cast<tuner::Op>(function), bytes, pipelined, registered}, offer);
  if (!choice || !offer.has(choice->method)) return ncclSuccess;
  table.favour(choice->method, *offer.favourite);
  if (const int safe = safeChannels(static_cast<tuner::Op>(function), *choice, communicator.hasAllGatherV); safe > 0)
    *channels = safe;
  return ncclSuccess;
}

ncclResult_t getCollInfo3(void* context, ncclFunc_t function, size_t bytes, int pipelined, float** costs,
                          int algorithms, int protocols, int* channels) {
  return steer(context, function, bytes, pipelined, costs, algorithms, protocols, std::nullopt, channels);
}

ncclResult_t getCollInfo4(void* context, ncclFunc_t function, size_t bytes, int pipelined, float** costs,
                          int algorithms, int protocols, int registered, int* channels) {
  return steer(context, function, bytes, pipelined, costs, algorithms, protocols, registered != 0, channels);
}

constexpr ncclTuner_v2_t kTuner2{"Braid", init2, getCollInfo2, destroy2};
constexpr ncclTuner_v3_t kTuner3{"Braid", init2, getCollInfo3, destroy2};
constexpr ncclTuner_v4_t kTuner4{"Braid", init2, getCollInfo4, destroy2};
constexpr ncclTuner_v5_t kTuner5{"Braid", init5, getCollInfo4, destroy2};
constexpr ncclTuner_v6_t kTuner6{"Braid", init5, getCollInfo4, destroy2, nullptr};

}  // namespace
}  // namespace braid::nccl

// The linker's version script decides which of these are exported.
#pragma GCC visibility push(default)
extern "C" {
constinit ncclTuner_v2_t ncclTunerPlugin_v2 = braid::nccl::kTuner2;
constinit ncclTuner_v3_t ncclTunerPlugin_v3 = braid::nccl::kTuner3;
constinit ncclTuner_v4_t ncclTunerPlugin_v4 = braid::nccl::kTuner4;
constinit ncclTuner_v5_t ncclTunerPlugin_v5 = braid::nccl::kTuner5;
constinit ncclTuner_v6_t ncclTunerPlugin_v6 = braid::nccl::kTuner6;
}
#pragma GCC visibility pop
