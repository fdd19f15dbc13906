#include "proxy.h"

#include <algorithm>

#include "common/text.h"

namespace braid::fabric {

Proxy::Proxy(Plugin& plugin, int rank, int channels, std::span<std::byte> buffer, bool wholeSlots)
    : plugin_(plugin), rank_(rank), buffer_(buffer), wholeSlots_(wholeSlots) {
  constexpr size_t kQueueBytes = kSlotsPerChannel * kSlotBytes;
  for (int channel = 0; channel < channels; ++channel) {
    for (const bool sends : {false, true}) {
      queues_.push_back({sends, buffer.subspan(((sends ? channels : 0) + channel) * kQueueBytes, kQueueBytes)});
    }
  }
}

void Proxy::add(const Stream& stream, void* connection) {
  const bool sends = stream.from == rank_;
  std::vector<Batch>& batches = queues_[2 * stream.channel + (sends ? 1 : 0)].batches;
  if (batches.empty() || batches.back().front().stream.batch != stream.batch) batches.emplace_back();
  // NCCL registers one buffer for each direction, which all channels share.
  const std::span<std::byte> half = sends ? buffer_.last(buffer_.size() / 2) : buffer_.first(buffer_.size() / 2);
  batches.back().push_back({stream, connection, plugin_.registerMemory(connection, half)});
}

void Proxy::start(int iterations) {
  iterationsLeft_ = iterations;
  for (Queue& queue : queues_) queue.next = 0;
}

bool Proxy::poll() {
  if (iterationsLeft_ == 0) return false;
  const uint64_t before = messagesDone_;
  bool finished = true;
  for (Queue& queue : queues_) {
    if (!queue.finished()) advance(queue);
    finished &= queue.finished();
  }
  if (finished) start(iterationsLeft_ - 1);
  return messagesDone_ != before;
}

// A sender tests a connection only if it could not post on it; a receiver tests only if it could post on none.
void Proxy::advance(Queue& queue) {
  Batch& batch = queue.batches[queue.next];
  const size_t window = std::clamp<size_t>(kSlotsPerChannel / batch.size(), 1, kLargestWindow);
  const uint64_t before = messagesDone_;
  bool posted = false;
  for (size_t i = 0; i < batch.size(); ++i) {
    if (post(queue, batch[i], i * window, window)) {
      posted = true;
    } else if (queue.sends) {
      testOldest(queue, batch[i]);
    }
  }
  if (!queue.sends && !posted) {
    for (End& end : batch) testOldest(queue, end);
  }

  if (messagesDone_ == before || !std::all_of(batch.begin(), batch.end(), std::mem_fn(&End::finished))) return;
  for (End& end : batch) end.posted = end.done = 0;
  ++queue.next;
}

bool Proxy::post(const Queue& queue, End& end, size_t firstSlot, size_t window) {
  if (end.posted == end.stream.messages || end.posted - end.done == window) return false;
  const size_t slot = (firstSlot + end.posted % window) % kSlotsPerChannel;
  const Buffer buffer{&queue.slots[slot * kSlotBytes],
                      !queue.sends && wholeSlots_ ? kSlotBytes : end.bytesOf(end.posted), end.stream.from, end.memory};
  void* const request =
      queue.sends ? plugin_.send(end.connection, buffer) : plugin_.receive(end.connection, {&buffer, 1});
  if (request == nullptr) return false;
  end.requests[end.posted++ % kLargestWindow] = request;
  return true;
}

void Proxy::testOldest(const Queue& queue, End& end) {
  std::array<int, Plugin::kLargestGroup> sizes;
  if (end.done == end.posted || !plugin_.test(end.requests[end.done % kLargestWindow], sizes)) return;
  const size_t expected = end.bytesOf(end.done++);
  ++messagesDone_;
  if (queue.sends) return;
  if (std::cmp_not_equal(sizes[0], expected)) {
    throw std::runtime_error(
        text("rank {} got {} bytes for a message of {} from rank {}", rank_, sizes[0], expected, end.stream.from));
  }
  bytesReceived_ += expected;
}

void Proxy::listAwaited(bool sends, std::vector<int>& peers) const {
  for (const Queue& queue : queues_) {
    if (iterationsLeft_ == 0 || queue.sends != sends || queue.finished()) continue;
    for (const End& end : queue.batches[queue.next]) {
      if (!end.finished()) peers.push_back(sends ? end.stream.to : end.stream.from);
    }
  }
}

}  // namespace braid::fabric
