#include "harness/traffic.h"

#include <algorithm>

#include "harness/payload.h"
#include "harness/wait.h"

namespace braid::contract {
namespace {

// Holds the guards, and either end's misalignment.
size_t roomFor(const Message& message) { return (message.size + message.spare + 512) / 128 * 128; }

size_t largestGroup(const Plan& plan) {
  size_t largest = 0;
  for (const Group& group : plan.groups) {
    size_t bytes = 0;
    for (const Message& message : group) bytes += roomFor(message);
    largest = std::max(largest, bytes);
  }
  return largest;
}

// One bad message ends the plan: thousands more would only bury it.
void insist(const testing::AssertionResult& result) {
  if (!result) throw std::runtime_error(result.message());
}

void insistOnSize(int reported, size_t size, size_t number) {
  if (reported == static_cast<int>(size)) return;
  insist(testing::AssertionFailure() << "message " << number << " has " << size << " bytes, but test said "
                                     << reported);
}

}  // namespace

Plan singles(const std::vector<size_t>& sizes) {
  Plan plan;
  for (const size_t size : sizes) plan.groups.push_back({Message{size}});
  return plan;
}

Plan stream(size_t count, size_t size, size_t window) {
  return {.groups = std::vector(count, Group{Message{size}}), .window = window};
}

Plan sample() { return {.groups = {{{0}}, {{100}}, {{5000, 1}, {300 * kKiB, 2}}, {{128 * kKiB}}}, .window = 2}; }

Pump::Pump(const Comm& comm, Plan plan)
    : plan_(std::move(plan)),
      random_(plan_.seed),
      groupBytes_(largestGroup(plan_)),
      arena_(comm, groupBytes_ * std::min(plan_.window, plan_.groups.size())) {}

bool Pump::step() {
  admit();
  const bool posted = post();
  return reap() || posted;
}

void Pump::admit() {
  while (nextGroup_ < plan_.groups.size() && (pending_.empty() || nextGroup_ < pending_.front().group + plan_.window)) {
    size_t offset = nextGroup_ % plan_.window * groupBytes_;
    std::vector<Placed> messages;
    for (const Message& message : plan_.groups[nextGroup_]) {
      messages.push_back({message, nextMessage_++, arena_.part(offset, roomFor(message))});
      offset += roomFor(message);
    }
    prepare(nextGroup_++, messages);
  }
}

// Like NCCL, a plan without a seed tests only the oldest request of each tag.
bool Pump::reap() {
  const size_t before = pending_.size();
  std::vector<int> waitingTags;
  for (auto operation = pending_.begin(); operation != pending_.end();) {
    const int tag = operation->messages.front().message.tag;
    const bool behind = plan_.seed == 0 && std::count(waitingTags.begin(), waitingTags.end(), tag) != 0;
    if (!behind && operation->request && !hesitates() && operation->request->test()) {
      verify(*operation);
      operation = pending_.erase(operation);
    } else {
      if (!behind && plan_.seed == 0) waitingTags.push_back(tag);
      ++operation;
    }
  }
  return pending_.size() != before;
}

Span SendPump::payload(const Placed& placed) {
  return placed.room.part(placed.message.misalignment * 3 % kGuardBytes, placed.message.size);
}

void SendPump::prepare(size_t group, const std::vector<Placed>& messages) {
  for (const Placed& placed : messages) {
    fill(payload(placed), placed.number);
    pending_.push_back({group, {placed}});
  }
}

// Each tag is a rank of its own: it keeps its order, and waits for no other.
bool SendPump::post() {
  bool posted = false;
  std::vector<int> heldTags;
  for (Operation& operation : pending_) {
    const Placed& placed = operation.messages.front();
    const int tag = placed.message.tag;
    if (operation.request || std::count(heldTags.begin(), heldTags.end(), tag) != 0) continue;
    if (!hesitates()) operation.request = sender_.trySend(payload(placed), tag);
    if (operation.request) {
      posted = true;
    } else {
      heldTags.push_back(tag);
    }
  }
  return posted;
}

void SendPump::verify(const Operation& operation) {
  const Placed& placed = operation.messages.front();
  insistOnSize(operation.request->sizes().front(), placed.message.size, placed.number);
  blank(payload(placed));
}

void ReceivePump::prepare(size_t group, const std::vector<Placed>& messages) {
  for (const Placed& placed : messages) blank(placed.room);
  pending_.push_back({group, messages});
}

bool ReceivePump::post() {
  bool posted = false;
  for (Operation& operation : pending_) {
    if (operation.request) continue;
    if (hesitates()) break;
    std::vector<Slot> group;
    for (const Placed& placed : operation.messages) {
      group.push_back({placed.room.part(lead(placed), placed.message.size + placed.message.spare), placed.message.tag});
    }
    operation.request = receiver_.tryReceive(group, plan_.completion);
    if (!operation.request) break;
    posted = true;
  }
  return posted;
}

void ReceivePump::verify(const Operation& operation) {
  for (size_t i = 0; i < operation.messages.size(); ++i) {
    const Placed& placed = operation.messages[i];
    const size_t end = lead(placed) + placed.message.size;
    insistOnSize(operation.request->sizes()[i], placed.message.size, placed.number);
    insist(holds(placed.room.part(lead(placed), placed.message.size), placed.number));
    insist(isBlank(placed.room.first(lead(placed))) << ", before message " << placed.number);
    insist(isBlank(placed.room.part(end, placed.room.size - end)) << ", after message " << placed.number);
  }
}

void finish(const std::vector<Pump*>& pumps, Clock::duration patience) {
  Idler idler("messages to move", patience);
  while (!std::all_of(pumps.begin(), pumps.end(), [](const Pump* pump) { return pump->finished(); })) {
    if (std::count_if(pumps.begin(), pumps.end(), [](Pump* pump) { return pump->step(); }) != 0) {
      idler.progressed();
    } else {
      idler.pause();
    }
  }
}

void sendAll(const Sender& sender, const Plan& plan) {
  SendPump pump(sender, plan);
  finish({&pump});
}

void receiveAll(const Receiver& receiver, const Plan& plan) {
  ReceivePump pump(receiver, plan);
  finish({&pump});
}

void transfer(const Loop& loop, const Plan& plan) {
  SendPump out(loop.sender, plan);
  ReceivePump in(loop.receiver, plan);
  finish({&out, &in}, plan.patience);
}

Script looping(const Plan& plan) {
  return [plan] {
    Net net;
    transfer(connectLoop(net), plan);
  };
}

Host sending(const HostSpec& spec, const Plan& plan) {
  return {spec, [plan] {
            Net net;
            sendAll(connectToPeer(net), plan);
          }};
}

Host receiving(const HostSpec& spec, const Plan& plan) {
  return {spec, [plan] {
            Net net;
            receiveAll(acceptPeer(net), plan);
          }};
}

}  // namespace braid::contract
