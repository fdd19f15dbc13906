#include "collectives/runtime/stream_order.h"

#include <algorithm>

namespace braid::collective {
namespace {

constexpr const char* kOrdering = "order the communicator's work";

}  // namespace

StreamOrder::InGraph* StreamOrder::find(const Capture& capture) {
  const auto found = std::ranges::find(graphs_, capture.id, &InGraph::capture);
  return found != graphs_.end() ? &*found : nullptr;
}

// Even on the same stream as before: one handle stands for each thread's own, and handles are used again.
void StreamOrder::enter(cu::Stream stream) {
  const Capture capture = cuda_.captureOf(stream);
  const InGraph* const graph = capture.graph != nullptr ? find(capture) : nullptr;
  const unsigned flags = capture.graph != nullptr && graph == nullptr ? cu::kExternalEvent : 0;
  if (flags != 0 && !mixesGraphs_) return;
  cuda_.check(cuda_.streamWaitEvent(stream, (graph != nullptr ? graph->last : last_).get(), flags), kOrdering);
}

void StreamOrder::leave(cu::Stream stream) {
  const Capture capture = cuda_.captureOf(stream);
  const unsigned flags = capture.graph != nullptr ? cu::kExternalEvent : 0;
  if (flags == 0 || mixesGraphs_) cuda_.check(cuda_.eventRecordWithFlags(last_.get(), stream, flags), kOrdering);
  if (capture.graph == nullptr) return;

  InGraph* graph = find(capture);
  if (graph == nullptr) {
    graphs_.remove_if([](const InGraph& old) { return old.isGone->load(); });
    const auto isGone = std::make_shared<std::atomic<bool>>(false);
    cuda_.whenGraphIsGone(capture, [isGone] { *isGone = true; });
    graph = &graphs_.emplace_back(cuda_);
    graph->capture = capture.id;
    graph->isGone = isGone;
  }
  cuda_.check(cuda_.eventRecord(graph->last.get(), stream), kOrdering);
}

void StreamOrder::enterAll(std::span<const cu::Stream> streams) {
  for (const cu::Stream stream : streams.subspan(1)) {
    enter(stream);
    leave(stream);
  }
  enter(streams.front());
}

void StreamOrder::leaveAll(std::span<const cu::Stream> streams) {
  leave(streams.front());
  for (const cu::Stream stream : streams.subspan(1)) enter(stream);
}

}  // namespace braid::collective
