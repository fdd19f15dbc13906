#include "collectives/runtime/group.h"

#include <algorithm>
#include <future>
#include <set>
#include <utility>

#include "collectives/runtime/gpu_offload.h"
#include "nccl/common.h"

namespace braid::collective {
namespace {

bool isGoingWell(int result) { return result == ncclSuccess || result == ncclInProgress; }

// Moves out those that `stays` refuses. Both parts keep their order.
std::vector<P2pMessage> takeAllBut(std::vector<P2pMessage>& messages, const auto& stays) {
  const auto first = std::stable_partition(messages.begin(), messages.end(), stays);
  std::vector<P2pMessage> taken(first, messages.end());
  messages.erase(first, messages.end());
  return taken;
}

}  // namespace

NcclGroup& NcclGroup::ofThread() {
  thread_local NcclGroup group;
  return group;
}

int NcclGroup::start() {
  static NcclFunction groupStart("ncclGroupStart");
  const int result = groupStart();
  if (result == ncclSuccess) ++depth_;
  return result;
}

int NcclGroup::simulateEnd(void* estimate) {
  static NcclFunction groupSimulateEnd("ncclGroupSimulateEnd");
  const int result = groupSimulateEnd(estimate);
  if (depth_ > 0 && --depth_ == 0) contents_ = {};
  return result;
}

int NcclGroup::end() {
  static NcclFunction groupEnd("ncclGroupEnd");
  if (depth_ == 0 || --depth_ > 0) return groupEnd();
  Contents ended;
  try {
    for (Part& part : contents_.parts) returnOwnMessages(part);
    ended = std::exchange(contents_, {});
    if (!ended.hasFailed) ended.beforeNccl();
  } catch (...) {
    contents_ = {};
    groupEnd();  // or the thread's next calls would join this group
    throw;
  }
  const int result = groupEnd();
  if (ended.hasFailed || !isGoingWell(result)) return result;
  ended.afterNccl(result == ncclInProgress);
  ended.runActions();
  return result;
}

void NcclGroup::noteResult(int result) {
  if (!isOpen()) return;
  contents_.hasNcclWork = true;
  contents_.hasFailed |= !isGoingWell(result);
}

NcclGroup::Part& NcclGroup::partFor(std::shared_ptr<CommState> commState, GpuOffload* engine, cu::Stream stream) {
  auto part = std::ranges::find_if(contents_.parts, [&](const Part& known) {
    return known.commState == commState && (engine == nullptr || known.engine == nullptr || known.engine == engine);
  });
  if (part == contents_.parts.end()) part = contents_.parts.insert(part, {commState});
  if (engine != nullptr && part->engine == nullptr) {
    part->engine = engine;
    part->commState = std::move(commState);
  }
  if (std::ranges::count(part->streams, stream) == 0) part->streams.push_back(stream);
  return *part;
}

void NcclGroup::noteOperation(std::shared_ptr<CommState> commState, cu::Stream stream) {
  partFor(std::move(commState), nullptr, stream).hasNcclWork = true;
}

void NcclGroup::offload(std::shared_ptr<CommState> commState, GpuOffload& engine, cu::Stream stream,
                        const P2pMessage& message) {
  engine.throwIfFailed();
  partFor(std::move(commState), &engine, stream).offloaded.push_back(message);
}

void NcclGroup::recordAtLaunch(const CommState& commState, cu::Event event) {
  for (Part& part : contents_.parts) {
    if (part.commState.get() == &commState) part.launchEvent = event;
  }
}

void NcclGroup::afterwards(int gpu, uint64_t turn, std::function<void()> action) {
  if (!isOpen()) return action();
  contents_.actions.push_back({gpu, turn, std::move(action)});
}

void NcclGroup::keep(std::shared_ptr<void> held) {
  if (isOpen()) contents_.held.push_back(std::move(held));
}

// A rank's messages to itself concern no peer. They go back to NCCL if they are all that the engine would have, or if
// they do not pair up, which is NCCL's to report.
void NcclGroup::returnOwnMessages(Part& part) {
  const NcclCalls& nccl = part.commState->nccl();
  const auto isOwn = [&](const P2pMessage& message) { return message.peer == nccl.rank(); };
  std::array<std::vector<size_t>, 2> sizes;
  for (const P2pMessage& message : part.offloaded) {
    if (isOwn(message)) sizes[message.sends ? 1 : 0].push_back(message.bytes);
  }
  const size_t count = sizes[0].size() + sizes[1].size();
  if (count == 0 || (sizes[0] == sizes[1] && count < part.offloaded.size())) return;
  nccl.exchange(takeAllBut(part.offloaded, std::not_fn(isOwn)), part.streams.front());
  part.hasNcclWork = contents_.hasNcclWork = true;
}

void NcclGroup::Part::launchOffloaded(std::vector<P2pMessage> messages, bool isBesideNccl) const {
  if (messages.empty()) return;
  const cu::Stream stream = isForked ? engine->sideStream() : streams.front();
  if (!isForked) commState->order().enterAll(streams);
  if (launchEvent != nullptr) {
    commState->cuda().check(commState->cuda().eventRecord(launchEvent, stream), "record the launch");
  }
  engine->exchange({std::move(messages), isBesideNccl}, stream);
  if (!isForked) commState->order().leaveAll(streams);
}

// Not in a graph, which may run its branches one by one in any order.
void NcclGroup::Part::forkSideStream() {
  isForked = hasNcclWork && !offloaded.empty() && commState->cuda().captureOf(streams.front()).graph == nullptr;
  if (!isForked) return;
  commState->order().enterAll(streams);
  commState->order().leaveAll(streams);
  commState->order().enter(engine->sideStream());
}

void NcclGroup::Contents::beforeNccl() {
  // Launches on one stream wait for each other, so all ranks must have one order of communicators, as NCCL's do.
  std::ranges::stable_sort(parts, {}, [](const Part& part) { return part.commState->world(); });
  const bool isShared = hasNcclWork || parts.size() > 1 || !actions.empty();
  for (Part& part : parts) {
    const gpu::InContext current = part.commState->inContext();
    if (isShared && part.engine != nullptr) {
      const int rank = part.commState->nccl().rank();
      const auto isLater = [&](const P2pMessage& message) { return !message.sends || message.peer == rank; };
      const auto mayWait = [&](const P2pMessage& message) {
        return !isLater(message) && !offload::isEager(message.bytes);
      };
      if (std::ranges::none_of(part.offloaded, mayWait)) {
        part.launchOffloaded(takeAllBut(part.offloaded, isLater), hasNcclWork);
      }
      part.engine->notePostponed(part.offloaded.size());
    }
    part.forkSideStream();
    if (!part.hasNcclWork || part.isForked) continue;
    part.commState->order().enterAll(part.streams);
    if (part.streams.size() > 1) part.commState->order().leaveAll(part.streams);  // NCCL may launch on any of them
  }
}

void NcclGroup::Contents::afterNccl(bool inProgress) {
  for (Part& part : parts) {
    CommState& commState = *part.commState;
    const gpu::InContext current = commState.inContext();
    if (part.hasNcclWork && inProgress) {
      commState.leaveOnceLaunched(part.streams);
      if (part.engine == nullptr && actions.empty()) continue;
      commState.awaitLaunch();
    }
    if (part.isForked) {
      part.launchOffloaded(std::exchange(part.offloaded, {}), hasNcclWork);
      part.streams.push_back(part.engine->sideStream());
    }
    if (part.hasNcclWork) {
      if (part.streams.size() > 1) commState.order().enterAll(part.streams);
      commState.order().leaveAll(part.streams);
    }
    part.launchOffloaded(std::exchange(part.offloaded, {}), hasNcclWork);
  }
}

void NcclGroup::Contents::runActions() {
  const auto runFor = [this](int gpu) {
    for (const Deferred& action : actions) {
      if (action.gpu == gpu) action.run();
    }
  };
  if (actions.empty()) return;
  std::ranges::stable_sort(actions, {}, &Deferred::turn);
  std::set<int> started{actions.front().gpu};
  std::vector<std::future<void>> others;
  for (const Deferred& action : actions) {
    if (started.insert(action.gpu).second) others.push_back(std::async(std::launch::async, runFor, action.gpu));
  }
  runFor(actions.front().gpu);
  for (std::future<void>& other : others) other.get();
  // Another thread has another cudaStreamPerThread, so the caller's must wait for what that one was given.
  for (Part& part : parts) {
    const gpu::InContext current = part.commState->inContext();
    for (const cu::Stream stream : part.streams) part.commState->order().enter(stream);
  }
}

}  // namespace braid::collective
