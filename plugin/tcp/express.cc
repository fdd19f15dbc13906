#include "tcp/express.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>

#include "common/error.h"

namespace braid::tcp {
namespace {

iovec partOf(std::span<const std::byte> bytes) { return {const_cast<std::byte*>(bytes.data()), bytes.size()}; }

}  // namespace

void Express::send(std::span<const std::byte> frame, std::span<const std::byte> payload) {
  size_t sent = flush() ? write(std::array{partOf(frame), partOf(payload)}) : 0;
  for (const auto part : {frame, payload}) {
    const size_t done = std::min(sent, part.size());
    append(part.subspan(done));
    sent -= done;
  }
}

bool Express::flush() {
  if (outbox_.empty()) return true;
  const size_t sent = write(std::array{partOf(outbox_)});
  outbox_.erase(outbox_.begin(), broken_ ? outbox_.end() : outbox_.begin() + static_cast<ptrdiff_t>(sent));
  return outbox_.empty();
}

size_t Express::write(std::span<const iovec> parts) {
  try {
    return broken_ ? 0 : socket_.send(parts);
  } catch (const Breakage& breakage) {
    onBreakage(breakage);
    broken_ = true;
    return 0;
  }
}

std::span<const std::byte> Express::receive() {
  try {
    if (!ended_) inboxFilled_ += socket_.receive(inbox_.subspan(inboxFilled_));
  } catch (const Breakage& breakage) {
    onBreakage(breakage);
    ended_ = true;
  }
  return inbox_.first(inboxFilled_);
}

void Express::onBreakage(const Breakage& breakage) {
  if (ending_ == Hangup::kNone) ending_ = breakage.orderly ? Hangup::kClosed : Hangup::kReset;
  mailbox_.postFault(route_, breakage.what());
}

// A write of ours to a stream that the peer has closed resets it too, but with another error.
Hangup Express::hangup() {
  if (ending_ != Hangup::kNone) return ending_;
  const Hangup seen = hangupOf(socket_.descriptor());
  if (seen != Hangup::kReset) return seen;
  const int code = socket_.connectError();
  onBreakage(Breakage(code != 0 ? code : ECONNRESET));
  return ending_;
}

void Express::consume(size_t bytes) {
  inboxFilled_ -= bytes;
  if (bytes != 0) std::memmove(inbox_.data(), inbox_.data() + bytes, inboxFilled_);
}

}  // namespace braid::tcp
