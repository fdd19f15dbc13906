#include "net/telemetry/tracer.h"

#include <algorithm>

#include "net/telemetry/self.h"
#include "net/telemetry/trace_file.h"

namespace braid::telemetry {
namespace {

// NCCL's tags are ranks, and those on a connection are of one host.
constexpr size_t kMostTags = 1024;

void noteSlice(MessageRecord& record, uint32_t rail, Stamp now) {
  if (record.slices++ == 0) record.firstSlice = now;
  if (rail < 64) record.rails |= uint64_t{1} << rail;
}

}  // namespace

Tracer::Tracer(TraceFile& file, const Clock& clock, uint64_t connection, const Identity& peer, Direction direction)
    : file_(file),
      clock_(clock),
      blank_{.connection = connection,
             .ordinal = MessageRecord::kNoOrdinal,
             .peerProcess = peer.process,
             .peerPid = peer.pid,
             .peerRank = peer.rank,
             .direction = direction} {}

void Tracer::onOffered(const Mark& request, std::span<const MessageInfo> messages, Time now) {
  std::vector<Entry>& entries = requests_[&request];
  entries.assign(messages.size(), {blank_});
  for (size_t i = 0; i < messages.size(); ++i) {
    MessageRecord& record = entries[i].record;
    record.offered = record.taken = stampOf(now);
    record.tag = messages[i].tag;
    if (blank_.direction == Direction::kSend) record.bytes = messages[i].bytes;
  }
}

// Both ends match the messages of one tag in order, so their counts agree.
void Tracer::onTaken(const Mark& request) {
  for (Entry& entry : requests_.at(&request)) {
    Tag* const tag = tagOf(entry.record.tag);
    entry.record.ordinal = tag != nullptr ? tag->taken++ : MessageRecord::kNoOrdinal;
    if (tag == nullptr || tag->declined.record.offered == 0) continue;
    entry.record.offered = std::exchange(tag->declined.record.offered, 0);
    entry.record.flags |= tag->declined.record.flags;
  }
}

void Tracer::onDeclined(const Mark& request) {
  std::vector<Entry>& entries = requests_.at(&request);
  if (Tag* const tag = tagOf(entries.front().record.tag); tag != nullptr && tag->declined.record.offered == 0) {
    tag->declined = entries.front();
    tag->declined.record.taken = 0;
    tag->declined.record.ordinal = tag->taken;
  }
  entries.clear();
}

void Tracer::onSliceLeft(const Mark& request, uint32_t rail, uint32_t bytes, bool credited) {
  Entry& entry = touch(request);
  MessageRecord& record = entry.record;
  const Stamp stamp = now();
  noteSlice(record, rail, stamp);
  entry.left += bytes;
  if (credited) record.flags |= MessageRecord::kCredited;
  if (record.lastSlice != 0 || entry.left > record.bytes) record.flags |= MessageRecord::kReplayed;
  if (entry.left >= record.bytes) record.lastSlice = stamp;
}

// The peer may have it before the system call returns.
void Tracer::onEagerLeft(const Mark& request, uint32_t rail) {
  MessageRecord& record = touch(request).record;
  noteSlice(record, rail, record.taken);
  record.lastSlice = now();
  record.flags |= MessageRecord::kEager;
}

void Tracer::onArrived(const Mark& request, const Arrived& arrived) {
  MessageRecord& record = touch(request, arrived.position).record;
  const Stamp stamp = now();
  noteSlice(record, arrived.rail, stamp);
  record.bytes += arrived.bytes;
  record.flags |= arrived.flags;
  if (arrived.last) record.lastSlice = stamp;
  if (arrived.last && !arrived.staged) record.done = stamp;
}

void Tracer::onDone(const Mark& request, uint32_t position) { touch(request, position).record.done = now(); }

void Tracer::onReported(const Mark& request, Time now) {
  std::vector<Entry>& entries = requests_.at(&request);
  for (Entry& entry : entries) {
    entry.record.reported = stampOf(now);
    file_.add(entry.record);
  }
  entries.clear();
}

void Tracer::forEachEntry(auto visit) {
  for (auto& request : requests_) std::ranges::for_each(request.second, visit);
  for (auto& tag : tags_) {
    if (tag.second.declined.record.offered != 0) visit(tag.second.declined);
  }
}

void Tracer::onCutOff() {
  forEachEntry([](Entry& entry) {
    if ((entry.record.flags & MessageRecord::kCutOff) == 0) entry.recorded = false;
    entry.record.flags |= MessageRecord::kCutOff;
  });
}

void Tracer::recordUnfinished(Duration stillFor) {
  const Stamp since = now() - stillFor.count();
  forEachEntry([&](Entry& entry) { recordIfStill(entry, since); });
}

void Tracer::recordIfStill(Entry& entry, Stamp since) {
  MessageRecord record = entry.record;
  const Stamp last = std::max({record.offered, record.taken, record.firstSlice, record.lastSlice, record.done});
  if (entry.recorded || last > since) return;
  entry.recorded = true;
  record.flags |= MessageRecord::kUnfinished;
  file_.add(record);
}

Tracer::Entry& Tracer::touch(const Mark& request, uint32_t position) {
  Entry& entry = requests_.at(&request).at(position);
  entry.recorded = false;
  return entry;
}

Tracer::Tag* Tracer::tagOf(int tag) { return tags_.size() < kMostTags || tags_.contains(tag) ? &tags_[tag] : nullptr; }

Stamp Tracer::now() const { return stampOf(clock_.now()); }

}  // namespace braid::telemetry
