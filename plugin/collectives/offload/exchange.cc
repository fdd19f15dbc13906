#include "collectives/offload/exchange.h"

#include <algorithm>

namespace braid::offload {
namespace {

constexpr ptrdiff_t kMostPeersInFlight = 8;  // with passes
static_assert(kSizeWords == kTokenWords + kPlanes && kFilledWord == kSizeWords + kPlanes);

}  // namespace

Exchange::Exchange(const EngineLayout& layout, Slots slots, CopyEngine& copyEngine, std::span<PeerChannel> channels)
    : layout_(layout), slots_(slots), copyEngine_(copyEngine), partnerOf_(layout.ranks) {
  partners_.reserve(channels.size());
  for (PeerChannel& channel : channels) {
    partnerOf_[channel.peer()] = channel.peer() == layout.rank ? &own_ : &partners_.emplace_back(Partner{&channel});
  }
}

void Exchange::begin(const OffloadCall& call) {
  for (Partner* const partner : partnerOf_) {
    if (partner == nullptr) continue;
    for (Queue* const queue : {&partner->out, &partner->in}) {
      queue->blocks.clear();
      queue->next = 0;
    }
  }
  for (const auto& [sends, peer, data, bytes] : call.messages) {
    Partner* const partner = partnerOf_[peer];
    if (partner == nullptr) continue;
    (sends ? partner->out : partner->in).blocks.emplace_back(data, bytes);
    if (sends && call.prefilled) partner->filled = 1;
  }
}

bool Exchange::advance() {
  ptrdiff_t inFlight = std::ranges::count_if(partners_, hasPassInFlight);
  bool moved = false;
  for (Partner& partner : partners_) {
    if (!partner.out.isDone()) {
      moved |= fill(partner);
      inFlight -= hasPassInFlight(partner) ? 1 : 0;
      moved |=
          isEager(partner.out.block().size()) ? sendEager(partner) : sendPass(partner, inFlight < kMostPeersInFlight);
      inFlight += hasPassInFlight(partner) ? 1 : 0;
    }
    if (!partner.in.isDone() && mayOverwrite(partner) && hasNextBlock(partner)) {
      moved |= isEager(partner.in.block().size()) ? takeEager(partner) : takePass(partner);
    }
  }
  moved |= copyOwn();
  return moved;
}

std::span<std::byte> Exchange::partOf(std::span<std::byte> block, uint64_t pass) const {
  const size_t most = layout_.passBytes(block.size());
  return block.subspan(pass * most, std::min(most, block.size() - pass * most));
}

// A slot at a time, so that it does not hold up the peers' copies.
bool Exchange::copyOwn() {
  Queue& out = own_.out;
  CopyEngine::CopyTicket& ticket = own_.fills[out.passes % kPlanes];
  if (out.isDone() || !copyEngine_.finished(ticket)) return false;
  const std::span<std::byte> from = partOf(out.block(), out.passes);
  std::byte* const to = partOf(own_.in.blocks.at(out.next), out.passes).data();
  if (!from.empty() && to != from.data()) ticket = copyEngine_.copy(to, from.data(), from.size());
  if (++out.passes < layout_.passesFor(out.block().size())) return true;
  out.passes = 0;
  ++out.next;
  return true;
}

bool Exchange::fill(Partner& partner) {
  const std::span<std::byte> block = partner.out.block();
  const uint64_t slot = partner.filled % kPlanes;
  if (partner.filled == layout_.passesFor(block.size()) || partner.filled - partner.out.passes == kPlanes ||
      !partner.channel->isQuiet(partner.marks[slot])) {
    return false;
  }
  if (const std::span<std::byte> part = partOf(block, partner.filled); !part.empty()) {
    std::byte* const to = slots_.toSendFrom(layout_, partner.channel->peer(), block.size(), slot);
    partner.fills[slot] = copyEngine_.copy(to, part.data(), part.size());
  }
  ++partner.filled;
  return true;
}

bool Exchange::sendEager(Partner& partner) {
  PeerChannel& channel = *partner.channel;
  channel.throwIfSendsFailed();
  channel.throwIfPeerIsGone();
  const size_t bytes = partner.out.block().size();
  if (partner.filled == 0 || !copyEngine_.finished(partner.fills[0]) ||
      !channel.sendEager({slots_.toSendFrom(layout_, channel.peer(), bytes, 0), bytes}, partner.sent,
                         partner.out.next + 1 == partner.out.blocks.size())) {
    return false;
  }
  ++partner.out.next;
  partner.filled = 0;
  return true;
}

bool Exchange::hasPassInFlight(const Partner& partner) {
  return !std::ranges::all_of(partner.marks, [&](rma::Ticket mark) { return partner.channel->isQuiet(mark); });
}

bool Exchange::sendPass(Partner& partner, bool mayStart) {
  PeerChannel& channel = *partner.channel;
  Queue& out = partner.out;
  const bool allSent = out.passes == layout_.passesFor(out.block().size());
  if (allSent && !hasPassInFlight(partner)) {
    ++out.next;
    out.passes = partner.filled = 0;
    return true;
  }
  channel.throwIfSendsFailed();
  if (allSent) return false;
  channel.throwIfPeerIsGone();

  const uint64_t slot = out.passes % kPlanes;
  const size_t bytes = partOf(out.block(), out.passes).size();
  const bool hasPlane = partner.sent - channel.word(kConsumedWord) < kPlanes;
  if (!mayStart || !hasPlane || !channel.hasRoom() || out.passes == partner.filled ||
      !copyEngine_.finished(partner.fills[slot])) {
    return false;
  }
  const uint64_t plane = partner.sent % kPlanes;
  channel.put({kPlanesWindow, layout_.receiveSlot(layout_.rank, plane)},
              {kPlanesWindow, layout_.sendSlot(channel.peer(), slot)}, bytes);
  channel.signal(kSizeWords + plane, out.block().size());
  channel.signal(kTokenWords + plane, ++partner.sent);
  partner.marks[slot] = channel.mark();
  ++out.passes;
  return true;
}

// In place, a part must have been copied out before the peer's takes its place.
bool Exchange::mayOverwrite(const Partner& partner) const {
  const Queue& out = partner.out;
  const uint64_t pass = partner.in.passes;
  if (out.isDone() || out.block().data() != partner.in.block().data() || out.passes > pass) return true;
  return partner.filled > pass && copyEngine_.finished(partner.fills[pass % kPlanes]);
}

bool Exchange::hasNextPass(const Partner& partner) {
  return partner.channel->word(kTokenWords + partner.taken % kPlanes) == partner.taken + 1;
}

// Whether something of what the peer sent next is here. Throws unless it has the expected size. An eager message may be
// here before the passes ahead of it are taken, and is here before the token of any behind it.
bool Exchange::hasNextBlock(const Partner& partner) {
  const bool hasPass = hasNextPass(partner);
  const EagerMessage* const eager = partner.channel->nextEager();
  const bool isEagerNext = eager != nullptr && eager->passesBefore == partner.taken;
  if (!isEagerNext && !hasPass) {
    partner.channel->throwIfPeerIsGone();
    return false;
  }
  const size_t size = isEagerNext ? eager->bytes.size() : partner.channel->word(kSizeWords + partner.taken % kPlanes);
  if (size == partner.in.block().size()) return true;
  throw Error(Fault::kUsage, "rank {} sends {} bytes where this rank expects {}; make the counts match",
              partner.channel->peer(), size, partner.in.block().size());
}

bool Exchange::takeEager(Partner& partner) {
  PeerChannel& channel = *partner.channel;
  if (!copyEngine_.finished(partner.eagerDrain)) return false;
  if (const std::span<std::byte> block = partner.in.block(); !block.empty()) {
    std::byte* const slot = slots_.toReceiveEagerIn(channel.peer());
    std::ranges::copy(channel.nextEager()->bytes, slot);
    partner.eagerDrain = copyEngine_.copy(block.data(), slot, block.size());
  }
  channel.popEager();
  ++partner.in.next;
  return true;
}

bool Exchange::takePass(Partner& partner) {
  Queue& in = partner.in;
  const uint64_t plane = partner.taken++ % kPlanes;
  const std::span<std::byte> part = partOf(in.block(), in.passes);
  partner.drains[plane] =
      copyEngine_.copy(part.data(), slots_.planes + layout_.receiveSlot(partner.channel->peer(), plane), part.size());
  if (++in.passes < layout_.passesFor(in.block().size())) return true;
  in.passes = 0;
  ++in.next;
  return true;
}

bool Exchange::acknowledge() {
  bool moved = false;
  for (Partner& partner : partners_) {
    uint64_t consumed = partner.acknowledged;
    while (consumed < partner.taken && copyEngine_.finished(partner.drains[consumed % kPlanes])) ++consumed;
    if (consumed == partner.acknowledged || !partner.channel->hasRoom()) continue;
    partner.channel->signal(kConsumedWord, partner.acknowledged = consumed, rma::Operation::kSetAtOnce);
    moved = true;
  }
  return moved;
}

bool Exchange::isDone() const {
  const auto isThrough = [](const Partner& partner) { return partner.out.isDone() && partner.in.isDone(); };
  return own_.out.isDone() && std::ranges::all_of(partners_, isThrough);
}

std::string Exchange::describeWait() const {
  for (const Partner& partner : partners_) {
    const int peer = partner.channel->peer();
    if (!partner.in.isDone()) return text("rank {} to send {} bytes", peer, partner.in.block().size());
    if (!partner.out.isDone()) return text("rank {} to receive {} bytes", peer, partner.out.block().size());
  }
  return "the copy of this rank's own block";
}

}  // namespace braid::offload
