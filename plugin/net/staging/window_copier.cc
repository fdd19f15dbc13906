#include "net/staging/window_copier.h"

#include <algorithm>
#include <cstring>
#include <thread>

#include "common/clock.h"

namespace braid::gpu {
namespace {

constexpr auto kStuck = std::chrono::seconds(30);

}  // namespace

WindowCopier::WindowCopier(std::unique_ptr<CopyContext> context)
    : context_(std::move(context)), pinned_(context_->pin(read_.all())), ordered_(context_->openStream()) {
  for (auto& stream : lanes_) stream = context_->openStream();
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

void WindowCopier::download(Lane lane, std::byte* host, std::span<const std::byte> device) {
  guarded([&] { lanes_[lane]->download(host, device.data(), device.size()); });
}

void WindowCopier::upload(Lane lane, std::byte* device, std::span<const std::byte> host) {
  guarded([&] { lanes_[lane]->upload(device, host.data(), host.size()); });
}

WindowCopier::Mark WindowCopier::mark(Lane lane) {
  return guarded([&] { return Mark{lane, lanes_[lane]->mark()}; });
}

bool WindowCopier::reached(Mark mark) {
  return mark.number == 0 || guarded([&] { return lanes_[mark.lane]->reached(mark.number); });
}

// A kernel may spin on a value that is put, so a word is written whole.
WindowCopier::Ticket WindowCopier::uploadSmall(std::byte* device, std::span<const std::byte> host) {
  return guarded([&] {
    const size_t size = host.size();
    if ((size == sizeof(uint32_t) || size == sizeof(uint64_t)) && reinterpret_cast<uintptr_t>(device) % size == 0) {
      CopyStream::Store word{device, 0, size};
      std::memcpy(&word.value, host.data(), size);
      ordered_->store({&word, 1});
    } else {
      ordered_->upload(device, host.data(), size);
    }
    return ++issued_;
  });
}

WindowCopier::Ticket WindowCopier::signal(const Signal& signal) {
  return guarded([&] { return waiting_.emplace_back(++issued_, signal).first; });
}

bool WindowCopier::finished(Ticket ticket) {
  return ticket == 0 || guarded([&] {
           while (ticket > finished_ && !checkpoints_.empty() && ordered_->reached(checkpoints_.front().mark)) {
             finished_ = checkpoints_.front().covers;
             checkpoints_.pop_front();
           }
           if (readMark_ != 0 && ordered_->reached(readMark_)) endRound();
           if (readMark_ == 0 && inRounds_ != issued_) beginRound();
           return ticket <= finished_;
         });
}

void WindowCopier::beginRound() {
  for (; !waiting_.empty() && round_.size() < kMostInRound; waiting_.pop_front()) {
    const Signal& signal = round_.emplace_back(waiting_.front().second);
    if (!values_.try_emplace(signal.word).second || !signal.adds) continue;
    ordered_->download(read_.data() + unknown_.size() * sizeof(uint64_t), signal.word, sizeof(uint64_t));
    unknown_.push_back(signal.word);
  }
  inRounds_ = waiting_.empty() ? issued_ : waiting_.front().first - 1;
  if (unknown_.empty()) return endRound();
  readMark_ = ordered_->mark();
}

// Only neighbours are merged, since a signal that is seen vouches for those before it.
void WindowCopier::endRound() {
  for (size_t i = 0; i < unknown_.size(); ++i)
    std::memcpy(&values_[unknown_[i]], read_.data() + i * sizeof(uint64_t), sizeof(uint64_t));
  for (const Signal& signal : round_) {
    uint64_t& value = values_[signal.word];
    value = signal.adds ? value + signal.value : signal.value;
    if (!stores_.empty() && stores_.back().device == signal.word) stores_.pop_back();
    stores_.push_back({signal.word, value});
  }
  for (const Signal& signal : round_) {
    if (!signal.isOursAlone) values_.erase(signal.word);
  }
  ordered_->store(stores_);
  checkpoints_.push_back({ordered_->mark(), inRounds_});
  readMark_ = 0;
  round_.clear();
  unknown_.clear();
  stores_.clear();
}

void WindowCopier::settle() noexcept {
  const Time deadline = SteadyClock().now() + kStuck;
  const auto await = [&](const auto& isOver) {
    while (!isOver()) {
      if (SteadyClock().now() > deadline)
        guarded(
            [] { throw Error(Fault::kSystem, "a copy between the GPU and the host is stuck; look for a CUDA error"); });
      std::this_thread::yield();
    }
  };
  try {
    const Ticket last = guarded([&] { return issued_; });
    await([&] { return finished(last); });
    for (size_t lane = 0; lane < kLanes; ++lane)
      await([&, end = mark(static_cast<Lane>(lane))] { return reached(end); });
  } catch (const std::exception&) {
    return;  // whoever needs it next gets the error
  }
}

void WindowCopier::forget(std::span<std::byte> window) {
  const std::lock_guard lock(mutex_);
  values_.erase(values_.lower_bound(window.data()), values_.lower_bound(window.data() + window.size()));
}

}  // namespace braid::gpu
