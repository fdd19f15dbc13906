#include "cli/bench/stress.h"

#include <array>
#include <bit>

namespace braid::bench {
namespace {

constexpr size_t kWord = sizeof(uint64_t);

uint64_t scramble(uint64_t value) {
  for (int round = 0; round < 3; ++round) value = (value ^ value >> 31) * 0x9e3779b97f4a7c15 + 1;
  return value >> 8;
}

size_t wordsAround(size_t bytes) { return bytes / kWord + 2; }

}  // namespace

Stress::Stress(int rank, int ranks, size_t mostBytes)
    : rank_(rank),
      mostBytes_(mostBytes),
      sent_(ranks, std::vector<uint64_t>(wordsAround(mostBytes))),
      received_(sent_) {}

std::chrono::microseconds Stress::delayBefore(uint64_t number) const {
  const uint64_t dice = scramble(~number);
  if (dice % 4 != 0 || dice / 4 % sent_.size() != static_cast<size_t>(rank_)) return {};
  // A few delays outlast the time after which idle workers sleep.
  return std::chrono::microseconds(scramble(dice) % (dice / 1024 % 16 == 0 ? 5000 : 300));
}

// A call has a limit, of any order of magnitude. Below it, a block is empty, full or of any size.
size_t Stress::bytesOf(int source, int target) const {
  const size_t limit = mostBytes_ >> scramble(number_) % (std::bit_width(mostBytes_) + 1);
  const uint64_t dice = scramble(scramble(number_) + source * sent_.size() + target);
  return dice % 4 == 0 ? 0 : dice % 4 == 1 ? limit : dice / 4 % (limit + 1);
}

const offload::OffloadCall& Stress::prepare(uint64_t number) {
  number_ = number;
  call_.messages.clear();
  for (int peer = 0; peer < std::ssize(sent_); ++peer) {
    const std::span sent = std::span(sent_[peer]).first(wordsAround(bytesOf(rank_, peer)));
    const std::span received = std::span(received_[peer]).first(wordsAround(bytesOf(peer, rank_)));
    DataPattern(rank_, peer, number).fill(sent);
    DataPattern(peer, rank_, number).poison(received);
    call_.messages.push_back({true, peer, std::as_writable_bytes(sent).data(), bytesOf(rank_, peer)});
    call_.messages.push_back({false, peer, std::as_writable_bytes(received).data(), bytesOf(peer, rank_)});
  }
  return call_;
}

DataPattern::Mismatch Stress::check(int peer) const {
  const size_t bytes = bytesOf(peer, rank_);
  const size_t whole = bytes / kWord;
  const DataPattern pattern(peer, rank_, number_);
  DataPattern::Mismatch mismatch = pattern.check(std::span(received_[peer]).first(whole));

  // What lies beyond the block is still spoiled, so with those bits turned, the last two words are right too.
  const std::array last{received_[peer][whole] ^ ~uint64_t{0} << 8 * (bytes % kWord), ~received_[peer][whole + 1]};
  const DataPattern::Mismatch atEnd = pattern.check(last, whole);
  if (mismatch.bytes == 0) return atEnd;
  mismatch.bytes += atEnd.bytes;
  return mismatch;
}

}  // namespace braid::bench
