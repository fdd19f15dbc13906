#include "objects.h"

#include <sys/eventfd.h>

#include "nic.h"

namespace braid::sim {

void CompletionQueue::add(const ibv_wc& completion, uint64_t* released, uint64_t upTo) {
  if (overrun_) return;
  if (entries_.size() < static_cast<size_t>(cqe)) {
    entries_.push_back({completion, released, upTo});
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
    *entry.released = entry.upTo;
  }
  hasNews_ = !entries_.empty();
  return taken;
}

void CompletionQueue::purge(uint32_t qpNumber) {
  std::erase_if(entries_, [qpNumber](const Entry& entry) { return entry.completion.qp_num == qpNumber; });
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
  return event;
}

void Context::dropEventsOf(const void* object) {
  std::erase_if(events_, [object](const ibv_async_event& event) { return subjectOf(event) == object; });
}

}  // namespace braid::sim
