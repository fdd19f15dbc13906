#include "flow.h"

#include <sys/mman.h>

#include <cstring>

namespace braid::fabric {
namespace {

// Messages are windows on it, and it has no blank word.
std::span<const std::byte> pattern() {
  static const std::vector<uint64_t> words = [] {
    std::vector<uint64_t> made(2 * Pool::kSlotBytes / sizeof(uint64_t));
    std::mt19937_64 engine;
    for (uint64_t& word : made) word = engine() | 1;
    return made;
  }();
  return std::as_bytes(std::span(words));
}

uint64_t scramble(uint64_t value) { return std::rotl(value * 0x9e3779b97f4a7c15, 31) * 0xbf58476d1ce4e5b9 >> 16; }

}  // namespace

// Zeroed by the kernel, and only where it is touched.
Pool::Pool()
    : pages_(static_cast<std::byte*>(
          mmap(nullptr, kSlots * kSlotBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))) {
  if (pages_ == MAP_FAILED) throwErrno("map the buffers");
  for (size_t slot = 0; slot < kSlots; ++slot) free_.push_back(pages_ + slot * kSlotBytes);
}

Pool::~Pool() { munmap(pages_, kSlots * kSlotBytes); }

std::byte* Pool::take(Random& random) {
  if (free_.size() > 2 && random.oneIn(3)) std::swap(free_.back(), free_[free_.size() - 2 - random.below(2)]);
  std::byte* const slot = free_.back();
  free_.pop_back();
  requireBlank(slot);
  return slot;
}

void Pool::giveBack(std::byte* slot, size_t used) {
  std::memset(slot, 0, used);
  longest_ = std::max(longest_, used);
  free_.push_back(slot);
}

void Pool::requireBlank(const std::byte* slot) const {
  if (slot[0] != std::byte{0} || std::memcmp(slot, slot + 1, std::max<size_t>(longest_, 1) - 1) != 0)
    throw std::runtime_error("a late write has hit a buffer that was free");
}

void Pool::requireBlank() const {
  for (const std::byte* slot : free_) requireBlank(slot);
}

// One size in four is from a much narrower range.
std::span<const std::byte> Flow::content(size_t message) const {
  const uint64_t hash = scramble(salt_ + message);
  const size_t spread = (shape.largest - shape.smallest) >> (hash % 4 == 0 ? hash / 4 % 16 : 0);
  return pattern().subspan(hash / 64 % Pool::kSlotBytes, shape.smallest + scramble(hash) % (spread + 1));
}

bool Flow::mayPost(const End& end) const {
  return !end.holdsBack && end.requests.size() < shape.window && end.done + end.requests.size() < shape.messages;
}

bool Flow::send() {
  if (!out.requests.empty() && out.connection->test(*out.requests.front().first, nullptr)) {
    out.pool->giveBack(out.requests.front().second, content(out.done++).size());
    out.requests.pop_front();
    return true;
  }
  if (!mayPost(out)) return false;
  const auto message = content(out.done + out.requests.size());
  if (ready_ == nullptr) std::memcpy(ready_ = out.pool->take(random_), message.data(), message.size());
  Request* const request = static_cast<SendComm*>(out.connection)->send({ready_, message.size()}, 0, out.memory);
  if (request != nullptr) out.requests.emplace_back(request, std::exchange(ready_, nullptr));
  return request != nullptr;
}

bool Flow::receive() {
  if (int size = -1; !in.requests.empty() && in.connection->test(*in.requests.front().first, &size)) {
    const auto expected = content(in.done);
    std::byte* const slot = in.requests.front().second;
    if (std::cmp_not_equal(size, expected.size()) || std::memcmp(slot, expected.data(), expected.size()) != 0) {
      throw std::runtime_error(
          text("message {}, of {} bytes, has a wrong byte or came as {}", in.done, expected.size(), size));
    }
    in.pool->giveBack(slot, expected.size());
    in.requests.pop_front();
    ++in.done;
    return true;
  }
  if (!mayPost(in)) return false;
  const size_t size = content(in.done + in.requests.size()).size();
  const ReceiveBuffer buffer{in.pool->take(random_), random_.oneIn(2) ? size : Pool::kSlotBytes, 0, in.memory};
  in.requests.emplace_back(static_cast<RecvComm*>(in.connection)->receive({&buffer, 1}), buffer.data);
  return true;
}

}  // namespace braid::fabric
