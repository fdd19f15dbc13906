#include "net/staging/queued_copies.h"

#include <algorithm>

#include "net/staging/mapped_bounce_buffer.h"

namespace braid::gpu {
namespace {

Error stuckError(Duration patience, const std::string& whyNotIsolated) {
  return {Fault::kSystem,
          "a copy between the GPU and the host has been stuck for {:g} s, probably behind CUDA work that waits for "
          "NCCL's kernel{}{}. BRAID_GPUDIRECT=off avoids these copies altogether",
          toSeconds(patience), whyNotIsolated.empty() ? "" : "; ", whyNotIsolated};
}

}  // namespace

QueuedCopies::~QueuedCopies() {
  if (backlog_) copier_->abandon(*backlog_);
}

Copies::Ticket QueuedCopies::download(const BounceBuffer& bounce, const std::byte* device, size_t size) {
  return submit(bounce, const_cast<std::byte*>(device), size, false);
}

Copies::Ticket QueuedCopies::upload(const BounceBuffer& bounce, std::byte* device, size_t size) {
  return submit(bounce, device, size, true);
}

Copies::Ticket QueuedCopies::submit(const BounceBuffer& bounce, std::byte* device, size_t size, bool upload) {
  const std::span<std::byte> pages = bounce.devicePages();
  const size_t offset = cu::addressOf(device) - cu::addressOf(pages.data());
  if (offset > pages.size() || size > pages.size() - offset) {
    throw Error(Fault::kUsage, "{} bytes at {} are outside the registered GPU memory", size, fmt::ptr(device));
  }
  if (!backlog_) backlog_ = std::make_shared<Copier::Backlog>();
  station_ = &static_cast<const MappedBounceBuffer&>(bounce).station();
  copier_->submit(backlog_, {station_, upload, device, bounce.of(device), size, issued_ + 1});
  return ++issued_;
}

bool QueuedCopies::finished(Ticket ticket) {
  if (ticket <= settled_) {
    const auto holds = [&](const auto& range) { return range.first <= ticket && ticket <= range.second; };
    if (std::ranges::any_of(dropped_, holds)) throw Error(Fault::kSystem, "a copy of GPU memory was cancelled");
    return true;
  }
  if (ticket > issued_) return false;
  if (ticket <= backlog_->finished) return true;
  if (!backlog_->failed) {
    if (SteadyClock().now() - backlog_->moved.load() < patience_) return false;
    copier_->fail(*backlog_, stuckError(patience_, station_->whyNotIsolated()));
  }
  throw copier_->errorOf(*backlog_);
}

void QueuedCopies::cancel() {
  if (!backlog_) return;
  copier_->abandon(*backlog_);
  const Ticket last = std::max(settled_, backlog_->finished.load());
  if (last < issued_) dropped_.emplace_back(last + 1, issued_);
  settled_ = issued_;
  cancelled_.push_back(std::move(backlog_));
}

void QueuedCopies::settle() const {
  for (const auto& backlog : cancelled_) copier_->settle(*backlog, patience_);
}

}  // namespace braid::gpu
