#include "offload/exchange.h"

#include <algorithm>

namespace braid::offload {
namespace {

constexpr size_t kGroupWidth = 8;
static_assert(kSizeWords == kTokenWords + kPlanes && kSizeWords + kPlanes <= trigger::kWordsForRank);

}  // namespace

Exchange::Exchange(const Layout& layout, std::byte* planes, Mover& mover, std::span<Channel> channels)
    : layout_(layout), planes_(planes), mover_(mover) {
  for (Channel& channel : channels) {
    copiesOwn_ |= channel.peer() == layout.rank;
    if (channel.peer() != layout.rank) partners_.push_back({&channel});
  }
}

size_t Exchange::bytesInPass(size_t blockBytes, uint64_t pass) const {
  return std::min(layout_.slotBytes, blockBytes - pass * layout_.slotBytes);
}

void Exchange::begin(uint64_t number, const Call& call) {
  number_ = number;
  admitted_ = 0;
  if (copiesOwn_) own_ = {call.byPeer[layout_.rank]};
  for (Partner& partner : partners_) {
    const auto [sent, received] = call.byPeer[partner.channel->peer()];
    partner.out = {sent, layout_.passesFor(sent.size()), call.prefilled ? 1U : 0U};
    partner.in = {received, layout_.passesFor(received.size())};
  }
}

bool Exchange::advance() {
  admitNextGroup();
  bool moved = false;
  for (size_t i = 0; i < partners_.size(); ++i) {
    Partner& partner = partners_[i];
    moved |= acknowledge(partner);
    if (i < admitted_ || isSmall(partner)) {
      moved |= fill(partner);
      moved |= send(partner);
    }
    moved |= take(partner);
  }
  moved |= copyOwn();
  return moved;
}

// One quiet ends a group: the next begins when all of this one has left.
void Exchange::admitNextGroup() {
  if (admitted_ == partners_.size() || !std::ranges::all_of(std::span(partners_).first(admitted_), hasSent)) return;
  for (size_t large = 0; admitted_ < partners_.size() && large < kGroupWidth; ++admitted_) {
    if (!isSmall(partners_[admitted_])) ++large;
  }
}

// A slot at a time, so that it does not hold up the peers' copies.
bool Exchange::copyOwn() {
  auto& [from, to] = own_.rest;
  Mover::Ticket& ticket = own_.tickets[own_.count % kPlanes];
  if (from.empty() || !mover_.finished(ticket)) return false;
  const size_t bytes = bytesInPass(from.size(), 0);
  ticket = mover_.copy(to.data(), from.data(), bytes);
  own_.rest = {from.subspan(bytes), to.subspan(bytes)};
  ++own_.count;
  return true;
}

bool Exchange::fill(Partner& partner) {
  Sending& out = partner.out;
  const uint64_t slot = out.filled % kPlanes;
  if (out.filled == out.passes || out.filled - out.sent == kPlanes || !partner.channel->isQuiet(out.marks[slot])) {
    return false;
  }
  if (!out.block.empty()) {
    out.fills[slot] =
        mover_.copy(planes_ + layout_.sendSlot(partner.channel->peer(), slot),
                    &out.block[out.filled * layout_.slotBytes], bytesInPass(out.block.size(), out.filled));
  }
  ++out.filled;
  return true;
}

bool Exchange::hasPlane(const Partner& partner) {
  return partner.sent - partner.channel->word(kConsumedWord) < kPlanes;
}

bool Exchange::hasSent(const Partner& partner) {
  const Sending& out = partner.out;
  return out.sent == out.passes && partner.channel->isQuiet(out.marks[(out.passes - 1) % kPlanes]);
}

bool Exchange::send(Partner& partner) {
  Channel& channel = *partner.channel;
  Sending& out = partner.out;
  if (hasSent(partner)) return false;
  channel.throwIfSendsFailed();
  if (out.sent == out.passes) return false;
  channel.throwIfPeerIsGone();

  const uint64_t slot = out.sent % kPlanes;
  const size_t bytes = bytesInPass(out.block.size(), out.sent);
  Outbox* const outbox = channel.outbox(bytes);
  if (outbox == nullptr || out.sent == out.filled || !hasPlane(partner) || !mover_.finished(out.fills[slot])) {
    return false;
  }
  const uint64_t plane = partner.sent % kPlanes;
  outbox->put({{kPlanesWindow, layout_.receiveSlot(layout_.rank, plane)},
               {kPlanesWindow, layout_.sendSlot(channel.peer(), slot)},
               bytes});
  outbox->signal(kSizeWords + plane, out.block.size());
  outbox->signal(kTokenWords + plane, tokenFor(out.sent));
  out.marks[slot] = outbox->mark();
  ++out.sent;
  ++partner.sent;
  return true;
}

bool Exchange::take(Partner& partner) {
  const Channel& channel = *partner.channel;
  Receiving& in = partner.in;
  if (in.taken == in.passes) return false;
  const uint64_t plane = partner.taken % kPlanes;
  if (channel.word(kTokenWords + plane) != tokenFor(in.taken)) {
    channel.throwIfPeerIsGone();
    return false;
  }
  if (const uint64_t size = channel.word(kSizeWords + plane); size != in.block.size()) {
    throw Error(Fault::kUsage, "rank {} sends {} bytes where this rank expects {}; make the counts match",
                channel.peer(), size, in.block.size());
  }
  partner.drains[plane] = in.block.empty() ? Mover::kNoCopy
                                           : mover_.copy(&in.block[in.taken * layout_.slotBytes],
                                                         planes_ + layout_.receiveSlot(channel.peer(), plane),
                                                         bytesInPass(in.block.size(), in.taken));
  ++in.taken;
  ++partner.taken;
  return true;
}

// Only while more of this call is to come. The rest is said when the next call begins.
bool Exchange::acknowledge(Partner& partner) {
  if (partner.in.taken == partner.in.passes) return false;
  while (partner.consumed < partner.taken && mover_.finished(partner.drains[partner.consumed % kPlanes])) {
    ++partner.consumed;
  }
  if (partner.acknowledged == partner.consumed) return false;
  partner.channel->throwIfSendsFailed();
  Outbox* const outbox = partner.channel->outbox();
  if (outbox == nullptr) return false;
  outbox->signalPromptly(kConsumedWord, partner.acknowledged = partner.consumed);
  return true;
}

bool Exchange::isDone() const {
  const auto isThrough = [](const Partner& partner) {
    return hasSent(partner) && partner.in.taken == partner.in.passes;
  };
  return own_.rest.sent.empty() && std::ranges::all_of(partners_, isThrough);
}

std::string Exchange::describeWait() const {
  for (const Partner& partner : partners_) {
    if (partner.in.taken == partner.in.passes) continue;
    const uint64_t seen = partner.channel->word(kTokenWords + partner.taken % kPlanes);
    return text("pass {} of {} from rank {}, whose token is still {:#x} (call {}, pass {})", partner.in.taken + 1,
                partner.in.passes, partner.channel->peer(), seen, seen >> 32, seen & UINT32_MAX);
  }
  const auto late = std::ranges::find_if_not(partners_, hasSent);
  if (late == partners_.end()) return "the copy of this rank's own block";
  return text("rank {} to take pass {} of {}; its token says that it has consumed {} of all {} sent",
              late->channel->peer(), std::min(late->out.sent + 1, late->out.passes), late->out.passes,
              late->channel->word(kConsumedWord), late->sent);
}

}  // namespace braid::offload
