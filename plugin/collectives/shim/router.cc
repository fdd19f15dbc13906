#include "collectives/shim/router.h"

#include "collectives/shim/comm_table.h"

namespace braid::collective {

std::shared_ptr<Router> Router::open(ncclComm* comm, const Environment& environment) {
  const Policy policy = Policy::read(environment);
  const std::atomic<bool> never = false;
  const NcclCalls nccl(comm, never);
  if (!policy.forced.empty()) policy.makeRegistry(Partitions::inRuns(nccl.ranks(), 1), 0);  // which checks the name
  if (const MessageChoice choice = bestCaseForMessages(policy, nccl.ranks()); !choice.offloaded) {
    ChoiceLog(nccl).note("sends and receives", std::nullopt, {kNcclName, choice.reason});
    return nullptr;
  }
  auto router = std::make_shared<Router>(comm, environment);
  try {
    router->start(policy, environment);
  } catch (const Error& error) {  // on all ranks
    if (policy.forced == kOffloadName) throw;
    if (!router->runtime_.lacksPlugin()) warnOfNoOffload(error);
  }
  // NCCL connects a pair at its first message, and blocks the host until both ranks are there. A program may count on
  // a small message having seen to that.
  if (router->isActive() && policy.forced != kOffloadName) {
    const gpu::InContext current = router->commState().inContext();
    router->runtime_.bootstrap().connectPairs();
  }
  return router;
}

Router::Router(ncclComm* comm, const Environment& environment)
    : runtime_(CommTable::get().attach(comm), environment), log_(runtime_.nccl()) {}

void Router::start(const Policy& policy, const Environment& environment) {
  const Partitions partitions = runtime_.agreeOnPolicy([&]() -> const Policy& { return policy; });
  choice_ = runtime_.ranksDiffer() ? MessageChoice{std::nullopt, kRanksDiffer}
                                   : chooseForMessages(policy, policy.shapeOf(partitions));
  if (!choice_.offloaded) return log_.note("sends and receives", std::nullopt, {kNcclName, choice_.reason});
  offload::EngineLayout layout =
      offload::EngineLayout::of(runtime_.nccl().rank(), runtime_.nccl().ranks(), policy.settings, environment);
  const bool needsPlanes = !offload::isEager(choice_.offloaded->most);
  if (!needsPlanes) layout.slotBytes = 1;
  runtime_.startOffload(layout, needsPlanes ? policy.settings.offloadPlanes : PlanePlace::kHost);
}

GpuOffload* Router::engineFor(size_t bytes) {
  if (commState().isAborted()) return nullptr;  // NCCL says what may follow that
  log_.note("messages", bytes, choice_.describe(bytes));
  return choice_.offloads(bytes) ? runtime_.offload() : nullptr;
}

}  // namespace braid::collective
