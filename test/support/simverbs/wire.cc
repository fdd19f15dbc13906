#include "wire.h"

#include <fcntl.h>

#include <bit>

namespace braid::sim {
namespace {

constexpr size_t kRingBytes = 2 << 20;
// Requests leave this much for answers, so that a process may exit as soon as it has seen its last receive complete.
constexpr size_t kAnswerRoom = 256 << 10;
constexpr size_t kHeaderBytes = 128;
constexpr int kPacketsPerTurn = 8;

static_assert(sizeof(Packet) <= kHeaderBytes);

size_t recordBytes(const Packet& packet) { return kHeaderBytes + (packet.payloadBytes() + 63) / 64 * 64; }

}  // namespace

// One producer, one consumer. A record that starts near the end runs on into the spare bytes instead of wrapping.
struct Wire::Ring {
  alignas(64) std::atomic<uint64_t> head;
  alignas(64) std::atomic<uint64_t> tail;
  std::atomic<bool> producerWaits;
  alignas(64) std::byte records[kRingBytes + 2 * kMaxPacketBytes - 128];

  std::byte* at(uint64_t position) { return records + position % kRingBytes; }
};

Wire::Wire(const Config& config, Fabric& fabric) : config_(config), fabric_(fabric) {
  static_assert(sizeof(Ring) % (64 << 10) == 0, "senders map single rings, so each starts on a page of any size");
  const std::string path = inboxPath();
  const size_t size = (kMaxSeats + 1) * sizeof(Ring);
  const Descriptor file(open(path.c_str(), O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW, 0600));
  if (file.get() < 0 || ftruncate(file.get(), size) != 0) throwErrno("cannot make " + path);
  inbox_ = Mapping(file.get(), 0, size);
  madvise(inbox_.as<void>(), size, MADV_DONTDUMP);
}

Wire::Ring* Wire::ringTo(Seat to) {
  Outlet& outlet = outlets_[to];
  const uint64_t ticket = fabric_.member(to).ticket;
  if (outlet.ticket == ticket) return outlet.ring.as<Ring>();

  outlet = {ticket, {}};
  const std::string path = fabric_.inboxPath(ticket);
  const Descriptor file(open(path.c_str(), O_RDWR | O_CLOEXEC));
  const size_t offset = fabric_.seat() * sizeof(Ring);
  try {
    if (file.get() < 0 && errno == ENOENT) return nullptr;
    // Claiming the space now turns a full file system into a message, not a SIGBUS.
    if (file.get() < 0 || (fallocate(file.get(), 0, offset, sizeof(Ring)) != 0 && errno == ENOSPC)) throwErrno(path);
    outlet.ring = Mapping(file.get(), offset, sizeof(Ring));
  } catch (const Refusal& refusal) {
    config_.explain(std::string("a peer is out of reach: ") + refusal.what());
  }
  return outlet.ring.as<Ring>();
}

Wire::Result Wire::send(Seat to, const Packet& packet, const Fill& fill) {
  Ring* const ring = ringTo(to);
  if (ring == nullptr) return Result::kGone;

  const uint64_t head = ring->head;
  const uint64_t end = head + recordBytes(packet);
  const auto fits = [&] { return end - ring->tail <= kRingBytes - (packet.isRequest() ? kAnswerRoom : 0); };
  if (!fits()) {
    ring->producerWaits = true;
    if (!fits()) return Result::kFull;
  }
  std::memcpy(ring->at(head), &packet, sizeof packet);
  if (packet.payloadBytes() != 0) fill(ring->at(head) + kHeaderBytes);
  ring->head = end;

  fabric_.member(to).mail[fabric_.seat() / 64] |= 1ULL << fabric_.seat() % 64;
  fabric_.board().bell(to).ring();
  return Result::kSent;
}

void Wire::answer(Seat to, const Packet& packet, const Fill& fill) {
  if (!kept_.contains(to) && send(to, packet, fill) != Result::kFull) return;
  std::vector<std::byte> payload(packet.payloadBytes());
  if (!payload.empty()) fill(payload.data());
  kept_[to].push_back({packet, std::move(payload)});
}

void Wire::flushAnswers() {
  for (auto entry = kept_.begin(); entry != kept_.end();) {
    std::deque<StoredPacket>& answers = entry->second;
    const Fill fill = [&answers](std::byte* payload) {
      std::memcpy(payload, answers.front().payload.data(), answers.front().payload.size());
    };
    while (!answers.empty() && send(entry->first, answers.front().packet, fill) != Result::kFull) answers.pop_front();
    entry = answers.empty() ? kept_.erase(entry) : std::next(entry);
  }
}

bool Wire::receive(const Deliver& deliver) {
  auto& mail = fabric_.member(fabric_.seat()).mail;
  bool more = false;
  for (size_t word = 0; word < std::size(mail); ++word) {
    for (uint64_t senders = mail[word] == 0 ? 0 : mail[word].exchange(0); senders != 0; senders &= senders - 1) {
      const int bit = std::countr_zero(senders);
      if (drain(word * 64 + bit, deliver)) continue;
      mail[word] |= 1ULL << bit;
      more = true;
    }
  }
  return more;
}

// Returns whether the ring is now empty.
bool Wire::drain(Seat from, const Deliver& deliver) {
  Ring& ring = inbox_.as<Ring>()[from];
  for (int turn = 0; turn < kPacketsPerTurn && ring.tail != ring.head; ++turn) {
    const std::byte* const record = ring.at(ring.tail);
    Packet packet;
    std::memcpy(&packet, record, sizeof packet);
    deliver(packet, record + kHeaderBytes);
    ring.tail += recordBytes(packet);
  }
  if (ring.producerWaits && ring.producerWaits.exchange(false)) fabric_.board().bell(from).ring();
  return ring.tail == ring.head;
}

}  // namespace braid::sim
