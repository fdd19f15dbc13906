#include "objects.h"

#include <sys/eventfd.h>

#include <algorithm>

#include "nic.h"

namespace braid::sim {
namespace {

template <typename Queue, typename Predicate>
void transfer(Queue& from, Queue& to, Predicate chosen) {
  std::copy_if(from.begin(), from.end(), std::back_inserter(to), chosen);
  std::erase_if(from, chosen);
}

}  // namespace

void ReceiveQueue::post(const ibv_recv_wr& work) {
  require(static_cast<uint32_t>(work.num_sge) <= maxSge, "num_sge exceeds the receive queue's limit");
  require(slotsInUse < depth, "the receive queue is full; a slot is free once its completion has been polled", ENOMEM);
  ReceiveRequest request{work.wr_id, 0, {work.sg_list, work.sg_list + work.num_sge}};
  for (const ibv_sge& range : request.list) request.length += range.length;
  pending.push_back(std::move(request));
  ++slotsInUse;
}

ReceiveRequest ReceiveQueue::take() {
  ReceiveRequest request = std::move(pending.front());
  pending.pop_front();
  return request;
}

void CompletionQueue::add(const ibv_wc& completion, uint32_t* slotsInUse, uint32_t slots) {
  if (overrun_) return;
  if (entries_.size() + withheld_.size() < static_cast<size_t>(cqe)) {
    entries_.push_back({completion, slotsInUse, slots});
  } else {
    overrun_ = true;
    deviceOf(context).nic.config().explain("a completion queue of " + std::to_string(cqe) + " entries overran");
    contextOf(context).raise({{.cq = this}, IBV_EVENT_CQ_ERR});
  }
  hasNews_ = true;
}

int CompletionQueue::take(int count, ibv_wc* completions) {
  if (overrun_) return -EOVERFLOW;
  int taken = 0;
  for (; taken < count && !entries_.empty(); entries_.pop_front()) {
    const Entry& entry = entries_.front();
    completions[taken++] = entry.completion;
    *entry.slotsInUse -= entry.slots;
  }
  hasNews_ = !entries_.empty();
  return taken;
}

void CompletionQueue::withhold(uint32_t qpNumber, const uint32_t* slotsInUse) {
  transfer(entries_, withheld_,
           [=](const Entry& entry) { return entry.completion.qp_num == qpNumber && entry.slotsInUse == slotsInUse; });
}

void CompletionQueue::release(uint32_t qpNumber) {
  transfer(withheld_, entries_, [=](const Entry& entry) { return entry.completion.qp_num == qpNumber; });
  if (!entries_.empty()) hasNews_ = true;
}

void CompletionQueue::purge(uint32_t qpNumber) {
  release(qpNumber);
  std::erase_if(entries_, [qpNumber](const Entry& entry) {
    if (entry.completion.qp_num != qpNumber) return false;
    *entry.slotsInUse -= entry.slots;
    return true;
  });
}

Context::Context(Device& owner) : ibv_context{}, eventCount_(eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE)) {
  if (eventCount_.get() < 0) throwErrno("eventfd");
  device = &owner;
  cmd_fd = -1;
  async_fd = eventCount_.get();
  num_comp_vectors = 1;
}

void Context::raise(const ibv_async_event& event) {
  events_.push_back(event);
  eventfd_write(async_fd, 1);
}

std::optional<ibv_async_event> Context::takeEvent() {
  if (events_.empty()) return std::nullopt;
  const ibv_async_event event = events_.front();
  events_.pop_front();
  if (event.event_type == IBV_EVENT_QP_LAST_WQE_REACHED) {
    static_cast<CompletionQueue*>(event.element.qp->recv_cq)->release(event.element.qp->qp_num);
  }
  return event;
}

void Context::dropEventsOf(const void* object) {
  std::erase_if(events_, [object](const ibv_async_event& event) { return subjectOf(event) == object; });
}

}  // namespace braid::sim
