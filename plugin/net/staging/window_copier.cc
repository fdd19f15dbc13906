#include "net/staging/window_copier.h"

#include <algorithm>
#include <cstring>
#include <thread>

#include "common/clock.h"

namespace braid::gpu {
namespace {

constexpr auto kStuck = std::chrono::seconds(30);
// The second keeps the stream busy while the host learns that the first is over.
constexpr size_t kBatchesInFlight = 2;

bool isAlignedWord(const std::byte* place, size_t size) {
  return (size == sizeof(uint32_t) || size == sizeof(uint64_t)) && reinterpret_cast<uintptr_t>(place) % size == 0;
}

}  // namespace

WindowCopier::WindowCopier(std::unique_ptr<CopyContext> context)
    : context_(std::move(context)), pinned_(context_->pin(read_.all())) {
  for (Queue& queue : queues_) queue.stream = context_->openStream();
}

// A signal must not follow a copy that has failed, on whichever stream.
auto WindowCopier::guarded(const auto& body) {
  const std::lock_guard lock(mutex_);
  if (failure_) throw Error(*failure_);
  try {
    return body();
  } catch (const std::exception& caught) {
    failure_ = Error::from(caught);
    throw;
  }
}

WindowCopier::Ticket WindowCopier::download(Lane lane, std::byte* host, std::span<const std::byte> device) {
  return guarded([&] {
    queues_[lane].downloads.push_back({host, device.data(), device.size()});
    return Ticket{lane, ++queues_[lane].queued};
  });
}

// A kernel may spin on a value that is put, so a word is written whole.
WindowCopier::Ticket WindowCopier::upload(Lane lane, std::byte* device, std::span<const std::byte> host) {
  return guarded([&] {
    if (lane == kSignals && isAlignedWord(device, host.size())) {
      std::memcpy(&stores_.emplace_back(CopyStream::Store{device, 0, host.size()}).value, host.data(), host.size());
    } else {
      queues_[lane].uploads.push_back({device, host.data(), host.size()});
    }
    return Ticket{lane, ++queues_[lane].queued};
  });
}

WindowCopier::Ticket WindowCopier::signal(const Signal& signal) {
  return guarded([&] {
    return Ticket{kSignals, queuedSignals_.emplace_back(++queues_[kSignals].queued, signal).first};
  });
}

bool WindowCopier::Queue::reaches(uint64_t ticket) {
  for (; ticket > finished && !inFlight.empty() && stream->reached(inFlight.front().mark); inFlight.pop_front())
    finished = inFlight.front().lastTicket;
  return ticket <= finished;
}

bool WindowCopier::finished(Ticket ticket) {
  return ticket.number == 0 || guarded([&] { return queues_[ticket.lane].reaches(ticket.number); });
}

void WindowCopier::flush() noexcept {
  const std::lock_guard lock(mutex_);
  if (failure_) return;
  try {
    Queue& ordered = queues_[kSignals];
    if (readMark_ != 0 && ordered.stream->reached(readMark_)) storeSignals(ordered);
    for (Queue& queue : queues_) {
      if (queue.begun == queue.queued || (&queue == &ordered && readMark_ != 0)) continue;
      if (queue.inFlight.size() < kBatchesInFlight || queue.reaches(queue.inFlight.front().lastTicket)) begin(queue);
    }
  } catch (const std::exception& caught) {
    failure_ = Error::from(caught);  // for whoever waits for a ticket
  }
}

void WindowCopier::begin(Queue& queue) {
  queue.stream->download(queue.downloads);
  queue.stream->upload(queue.uploads);
  queue.downloads.clear();
  queue.uploads.clear();
  queue.begun = queue.queued;
  if (&queue != &queues_[kSignals]) return queue.inFlight.push_back({queue.stream->mark(), queue.begun});

  queue.stream->store(stores_);
  stores_.clear();
  readUnknownWords(queue);
  if (reads_.empty()) return storeSignals(queue);
  readMark_ = queue.stream->mark();
}

void WindowCopier::readUnknownWords(Queue& queue) {
  for (; !queuedSignals_.empty() && signals_.size() < kMostSignalsInBatch; queuedSignals_.pop_front()) {
    const Signal& signal = signals_.emplace_back(queuedSignals_.front().second);
    if (values_.try_emplace(signal.word).second && signal.adds)
      reads_.push_back({read_.data() + reads_.size() * sizeof(uint64_t), signal.word, sizeof(uint64_t)});
  }
  if (!queuedSignals_.empty()) queue.begun = queuedSignals_.front().first - 1;
  queue.stream->download(reads_);
}

// Each is a store with a barrier of its own, since a signal that is seen vouches for those before it. So only
// neighbours can be merged.
void WindowCopier::storeSignals(Queue& queue) {
  for (const CopyStream::Copy& read : reads_) std::memcpy(&values_[read.from], read.to, read.size);
  std::vector<CopyStream::Store> stores;
  for (const Signal& signal : signals_) {
    uint64_t& value = values_[signal.word];
    value = signal.adds ? value + signal.value : signal.value;
    if (!stores.empty() && stores.back().device == signal.word) stores.pop_back();
    stores.push_back({signal.word, value});
  }
  for (const Signal& signal : signals_) {
    if (!signal.isOursAlone) values_.erase(signal.word);
  }
  queue.stream->store(stores);
  queue.inFlight.push_back({queue.stream->mark(), queue.begun});
  readMark_ = 0;
  signals_.clear();
  reads_.clear();
}

void WindowCopier::settle() noexcept {
  const Time deadline = SteadyClock().now() + kStuck;
  try {
    for (size_t lane = 0; lane < kLanes; ++lane) {
      const Ticket last = guarded([&] { return Ticket{static_cast<Lane>(lane), queues_[lane].queued}; });
      for (; flush(), !finished(last); std::this_thread::yield()) {
        if (SteadyClock().now() < deadline) continue;
        guarded(
            [] { throw Error(Fault::kSystem, "a copy between the GPU and the host is stuck; look for a CUDA error"); });
      }
    }
  } catch (const std::exception&) {
    return;  // whoever needs it next gets the error
  }
}

void WindowCopier::forget(std::span<std::byte> window) {
  const std::lock_guard lock(mutex_);
  values_.erase(values_.lower_bound(window.data()), values_.lower_bound(window.data() + window.size()));
}

}  // namespace braid::gpu
