#include "collectives/offload/eager_ring.h"

#include <algorithm>

#include "common/error.h"

namespace braid::offload {
namespace {

struct RingHeader {
  uint64_t passesBefore;
  uint32_t bytes;
  uint32_t endsCall;
};

}  // namespace

bool RingWriter::hasRoom(size_t bytes, uint64_t emptied) const {
  return filled_ + sizeof(RingHeader) + bytes - emptied <= kRingBytes;
}

void RingWriter::write(std::span<const std::byte> bytes, uint64_t passesBefore, bool endsCall) {
  const RingHeader header{passesBefore, static_cast<uint32_t>(bytes.size()), endsCall ? 1U : 0U};
  for (const std::span<const std::byte> part : {std::as_bytes(std::span<const RingHeader>(&header, 1)), bytes}) {
    const size_t beforeEnd = std::min(part.size(), kRingBytes - filled_ % kRingBytes);
    std::copy_n(part.data(), beforeEnd, ring_ + filled_ % kRingBytes);
    std::copy_n(part.data() + beforeEnd, part.size() - beforeEnd, ring_);
    filled_ += part.size();
  }
}

void RingReader::copyOut(uint64_t position, std::span<std::byte> to) const {
  const size_t beforeEnd = std::min(to.size(), kRingBytes - position % kRingBytes);
  std::copy_n(ring_ + position % kRingBytes, beforeEnd, to.data());
  std::copy_n(ring_, to.size() - beforeEnd, to.data() + beforeEnd);
}

bool RingReader::read(uint64_t filled, size_t mostCallsHeld) {
  const uint64_t before = emptied_;
  while (emptied_ != filled && callsHeld_ < mostCallsHeld) {
    RingHeader header{};
    copyOut(emptied_, std::as_writable_bytes(std::span(&header, 1)));
    if (header.bytes > kMostEagerBytes || filled - emptied_ > kRingBytes ||
        sizeof header + header.bytes > filled - emptied_)
      throw Error(Fault::kRemote, "the peer sent a malformed message; give all ranks one version of Braid");
    held_.push_back({std::vector<std::byte>(header.bytes), header.passesBefore, header.endsCall != 0});
    copyOut(emptied_ + sizeof header, held_.back().bytes);
    callsHeld_ += held_.back().endsCall ? 1 : 0;
    emptied_ += sizeof header + header.bytes;
  }
  return emptied_ != before;
}

void RingReader::pop() {
  callsHeld_ -= held_.front().endsCall ? 1 : 0;
  held_.pop_front();
}

}  // namespace braid::offload
