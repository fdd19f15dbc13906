#include "collective/group.h"

#include <algorithm>
#include <future>
#include <set>
#include <utility>

#include "collective/offload.h"
#include "nccl/common.h"

namespace braid::collective {
namespace {

bool isGoingWell(int result) { return result == ncclSuccess || result == ncclInProgress; }

}  // namespace

Group& Group::ofThread() {
  thread_local Group group;
  return group;
}

int Group::start() {
  static NcclFunction groupStart("ncclGroupStart");
  const int result = groupStart();
  if (result == ncclSuccess) ++depth_;
  return result;
}

int Group::simulateEnd(void* estimate) {
  static NcclFunction groupSimulateEnd("ncclGroupSimulateEnd");
  const int result = groupSimulateEnd(estimate);
  if (depth_ > 0 && --depth_ == 0) contents_ = {};
  return result;
}

int Group::end() {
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

void Group::noteResult(int result) {
  if (!isOpen()) return;
  contents_.hasNcclWork = true;
  contents_.hasFailed |= !isGoingWell(result);
}

Group::Part& Group::partFor(std::shared_ptr<Attachment> attachment, Offload* engine, cu::Stream stream) {
  auto part = std::ranges::find_if(contents_.parts, [&](const Part& known) {
    return known.attachment == attachment && (engine == nullptr || known.engine == nullptr || known.engine == engine);
  });
  if (part == contents_.parts.end()) part = contents_.parts.insert(part, {attachment});
  if (engine != nullptr && part->engine == nullptr) {
    part->engine = engine;
    part->attachment = std::move(attachment);
  }
  if (std::ranges::count(part->streams, stream) == 0) part->streams.push_back(stream);
  return *part;
}

void Group::noteOperation(std::shared_ptr<Attachment> attachment, cu::Stream stream) {
  partFor(std::move(attachment), nullptr, stream).hasNcclWork = true;
}

void Group::offload(std::shared_ptr<Attachment> attachment, Offload& engine, cu::Stream stream,
                    const Message& message) {
  partFor(std::move(attachment), &engine, stream).offloaded.push_back(message);
}

void Group::recordAtLaunch(const Attachment& attachment, cu::Event event) {
  for (Part& part : contents_.parts) {
    if (part.attachment.get() == &attachment) part.launchEvent = event;
  }
}

void Group::afterwards(int gpu, std::function<void()> action) {
  if (!isOpen()) return action();
  contents_.actions.emplace_back(gpu, std::move(action));
}

void Group::keep(std::shared_ptr<void> held) {
  if (isOpen()) contents_.held.push_back(std::move(held));
}

// A rank's messages to itself concern no peer. They go back to NCCL if they are all that the engine would have, or if
// they do not pair up, which is NCCL's to report.
void Group::returnOwnMessages(Part& part) {
  const NcclCalls& nccl = part.attachment->nccl();
  const auto isOwn = [&](const Message& message) { return message.peer == nccl.rank(); };
  std::array<std::vector<size_t>, 2> sizes;
  for (const Message& message : part.offloaded) {
    if (isOwn(message)) sizes[message.sends ? 1 : 0].push_back(message.bytes);
  }
  const size_t count = sizes[0].size() + sizes[1].size();
  if (count == 0 || (sizes[0] == sizes[1] && count < part.offloaded.size())) return;
  const auto own = std::ranges::stable_partition(part.offloaded, std::not_fn(isOwn));
  nccl.exchange(own, part.streams.front());
  part.offloaded.erase(own.begin(), own.end());
  part.hasNcclWork = contents_.hasNcclWork = true;
}

void Group::Part::launchOffloaded(std::span<const Message> messages) const {
  attachment->order().enterAll(streams);
  if (launchEvent != nullptr) {
    attachment->cuda().check(attachment->cuda().eventRecord(launchEvent, streams.front()), "record the launch");
  }
  engine->exchange(messages, streams.front());
  attachment->order().leaveAll(streams);
}

void Group::Contents::beforeNccl() {
  const bool isShared = hasNcclWork || parts.size() > 1 || !actions.empty();
  for (Part& part : parts) {
    const gpu::InContext current = part.attachment->inContext();
    const int rank = part.attachment->nccl().rank();
    const auto isLater = [&](const Message& message) { return !message.sends || message.peer == rank; };
    const auto waitsForNobody = [&](const Message& message) {
      return isLater(message) || offload::isEager(message.bytes);
    };
    if (isShared && std::ranges::all_of(part.offloaded, waitsForNobody)) {
      const auto sends = std::ranges::stable_partition(part.offloaded, isLater);
      if (!sends.empty()) part.launchOffloaded(sends);
      part.offloaded.erase(sends.begin(), sends.end());
    }
    if (!part.hasNcclWork) continue;
    part.attachment->order().enterAll(part.streams);
    if (part.streams.size() > 1) part.attachment->order().leaveAll(part.streams);  // NCCL may launch on any of them
  }
}

void Group::Contents::afterNccl(bool inProgress) {
  for (Part& part : parts) {
    Attachment& attachment = *part.attachment;
    const gpu::InContext current = attachment.inContext();
    if (part.hasNcclWork && inProgress) {
      attachment.leaveOnceLaunched(part.streams);
      if (!part.offloaded.empty() || !actions.empty()) attachment.awaitLaunch();
    } else if (part.hasNcclWork) {
      if (part.streams.size() > 1) attachment.order().enterAll(part.streams);
      attachment.order().leaveAll(part.streams);
    }
    if (!part.offloaded.empty()) part.launchOffloaded(part.offloaded);
  }
}

void Group::Contents::runActions() {
  const auto runFor = [this](int gpu) {
    for (const auto& [its, action] : actions) {
      if (its == gpu) action();
    }
  };
  if (actions.empty()) return;
  std::set<int> started{actions.front().first};
  std::vector<std::future<void>> others;
  for (const auto& [gpu, action] : actions) {
    if (started.insert(gpu).second) others.push_back(std::async(std::launch::async, runFor, gpu));
  }
  runFor(actions.front().first);
  for (std::future<void>& other : others) other.get();
}

}  // namespace braid::collective
