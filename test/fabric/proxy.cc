#include "proxy.h"

#include <algorithm>

#include "common/text.h"

namespace braid::fabric {

Proxy::Proxy(Plugin& plugin, int rank, const Workload& workload, std::span<std::byte> buffer)
    : plugin_(plugin), rank_(rank), workload_(workload), buffer_(buffer) {
  const size_t bytes = kSlotsPerChannel * workload.slotBytes;
  for (int channel = 0; channel < workload.channels; ++channel) {
    for (const bool sends : {false, true})
      queues_.push_back({sends, buffer.subspan(((sends ? workload.channels : 0) + channel) * bytes, bytes)});
  }
}

void Proxy::add(const Stream& stream, void* connection) {
  const bool sends = stream.from == rank_;
  std::vector<Batch>& batches = queues_[2 * stream.channel + (sends ? 1 : 0)].batches;
  if (batches.empty() || batches.back().front().stream.batch != stream.batch) batches.emplace_back();
  // NCCL registers one buffer for each direction, which all channels share.
  const std::span<std::byte> half = sends ? buffer_.last(buffer_.size() / 2) : buffer_.first(buffer_.size() / 2);
  batches.back().push_back({stream, connection, plugin_.registerMemory(connection, half), sends ? stream.sources : 1});
}

void Proxy::start(int iterations) {
  iterationsLeft_ = iterations;
  for (Queue& queue : queues_) queue.next = 0;
}

bool Proxy::poll(Nanoseconds now) {
  if (iterationsLeft_ == 0) return false;
  now_ = now;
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
  const size_t sources = batch.front().stream.sources;
  const size_t window = workload_.window != 0
                            ? workload_.window
                            : std::clamp<size_t>(kSlotsPerChannel / (batch.size() * sources), 1, kLargestWindow);
  const uint64_t before = messagesDone_;
  bool posted = false;
  for (size_t i = 0; i < batch.size(); ++i) {
    End& end = batch[i];
    prepare(queue, end, window);
    for (size_t turn = 0; turn < end.requestsInStep; ++turn) {
      if (post(queue, end, i * window * sources, window)) {
        posted = true;
      } else if (!queue.sends || !testOldest(queue, end)) {
        break;
      }
    }
  }
  if (!queue.sends && !posted) {
    for (End& end : batch) testOldest(queue, end);
  }

  if (messagesDone_ == before || !std::all_of(batch.begin(), batch.end(), std::mem_fn(&End::finished))) return;
  for (End& end : batch) end.prepared = end.posted = end.done = 0;
  ++queue.next;
}

// The GPU fills a sender's free slot once it has the step's inputs. A receiver's slot is free once it is emptied.
void Proxy::prepare(Queue& queue, End& end, size_t window) {
  for (; end.prepared < std::min(end.stream.messages, end.stepsDone() + window); ++end.prepared) {
    if (queue.sends && !hasInputs(end.stream, end.prepared)) return;
    Nanoseconds& readyAt = end.readyAt[end.prepared % kLargestWindow] = now_;
    if (queue.sends || end.prepared >= window)
      readyAt = queue.gpuFreeAt = std::max(queue.gpuFreeAt, now_) + workload_.gpu.timeFor(end.bytesOf(end.prepared));
  }
}

bool Proxy::hasInputs(const Stream& stream, size_t step) const {
  const Queue& inputs = queues_[2 * stream.channel];
  if (stream.after.empty() || inputs.finished()) return true;
  return std::ranges::all_of(inputs.batches[inputs.next], [&](const End& input) {
    return input.done + stream.lead > step || std::ranges::count(stream.after, input.stream.from) == 0;
  });
}

bool Proxy::post(const Queue& queue, End& end, size_t firstSlot, size_t window) {
  const size_t step = end.posted / end.requestsInStep;
  if (step == end.prepared || now_ < end.readyAt[step % kLargestWindow]) return false;
  const size_t sources = end.stream.sources;
  const size_t size = !queue.sends && workload_.wholeSlots ? workload_.slotBytes : end.bytesOf(step);
  std::array<Buffer, Plugin::kLargestGroup> buffers;
  for (size_t source = 0; source < sources; ++source) {
    const size_t slot = (firstSlot + step % window * sources + source) % kSlotsPerChannel;
    buffers[source] = {&queue.slots[slot * workload_.slotBytes], size, end.stream.from + static_cast<int>(source),
                       end.memory};
  }
  void* const request = queue.sends ? plugin_.send(end.connection, buffers[end.posted % sources])
                                    : plugin_.receive(end.connection, std::span(buffers).first(sources));
  if (request == nullptr) return false;
  end.requests[end.posted++ % end.requests.size()] = request;
  return true;
}

bool Proxy::testOldest(const Queue& queue, End& end) {
  std::array<int, Plugin::kLargestGroup> sizes;
  if (end.done == end.posted || !plugin_.test(end.requests[end.done % end.requests.size()], sizes)) return false;
  const size_t expected = end.bytesOf(end.stepsDone());
  ++end.done;
  ++messagesDone_;
  for (const int size : std::span(sizes).first(queue.sends ? 0 : end.stream.sources)) {
    if (std::cmp_not_equal(size, expected)) {
      throw std::runtime_error(
          text("rank {} got {} bytes for a message of {} from rank {}", rank_, size, expected, end.stream.from));
    }
    bytesReceived_ += expected;
  }
  return true;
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
