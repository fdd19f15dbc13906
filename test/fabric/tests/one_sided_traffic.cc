#include "one_sided_traffic.h"

#include <algorithm>

namespace braid::fabric {
namespace {

using rma::Operation;

// The words of a rank's signals: one that all streams add to, and then two for each stream.
constexpr size_t kSharedWord = 0;
size_t firstWordOf(size_t stream) { return 1 + 2 * stream; }

Operation addTo(size_t word, uint64_t value) {
  return {.kind = Operation::kAdd, .to = {GroupPair::kSignals, word * sizeof(uint64_t)}, .value = value};
}

void throwIfAny(const Error* failure) {
  if (failure != nullptr) throw Error(*failure);
}

void require(bool holds, const char* what) {
  if (!holds) throw std::runtime_error(what);
}

}  // namespace

GroupPair::GroupPair(HostPair& pair, int nic, size_t dataBytes)
    : ranks{Rank{MappedPages(dataBytes)}, Rank{MappedPages(dataBytes)}}, pair_(pair) {
  for (int rank = 0; rank < 2; ++rank) ranks[rank].group.emplace(pair.engine(rank), std::vector{nic});
  pair.alsoVisit = [this](int rank) {
    if (!ranks[rank].isConnected || !ranks[rank].group) return false;
    bool moved = false;
    for (int peer = 0; peer < 2; ++peer) moved |= ranks[rank].group->progress(peer).moved;
    afterProgress(rank);
    return moved;
  };
}

bool GroupPair::connect() {
  const std::array handles{ranks[0].group->handle(), ranks[1].group->handle()};
  for (int rank = 0; rank < 2; ++rank) {
    if (ranks[rank].isConnected || pair_.stopped[rank]) continue;
    int missing = 0;
    throwIfAny(ranks[rank].group->connect(handles, rank, missing));
    ranks[rank].isConnected = missing < 0;
  }
  return ranks[0].isConnected && ranks[1].isConnected;
}

void GroupPair::addWindows(int rank, bool dataOnGpu, bool signalsOnGpu, bool signalsAreReset) {
  Rank& own = ranks[rank];
  throwIfAny(own.group->addWindow(kData, {own.data.data(), own.data.all().size(), dataOnGpu}));
  throwIfAny(own.group->addWindow(
      kSignals, {.data = own.signals.data(),
                 .bytes = own.signals.all().size(),
                 .onGpu = signalsOnGpu,
                 .signals = signalsAreReset ? rma::WindowMemory::kSignals : rma::WindowMemory::kSignalsNeverReset}));
}

OneSidedTraffic::OneSidedTraffic(HostPair& pair, std::array<bool, 2> onGpu, int nic)
    : pair_(pair), random_(pair.random()), onGpu_(onGpu), groups_(pair, nic, 2 * kStreams * kPlaceBytes) {
  for (size_t index = 0, count = random_.between(2, kStreams); index < count; ++index) {
    const int origin = static_cast<int>(random_.below(2));
    const size_t largest = random_.oneIn(12)  ? kPlaceBytes
                           : random_.oneIn(3) ? 100 << 10
                           : random_.oneIn(2) ? 20 << 10
                                              : 24;
    streams_.push_back({index, origin, random_.oneIn(5) ? origin : 1 - origin, random_.oneIn(4),
                        random_.between(2, largest == kPlaceBytes ? 3 : 12), largest});
  }
  groups_.afterProgress = [this](int rank) { visit(rank); };
}

bool OneSidedTraffic::connect() { return groups_.connect(); }

std::span<std::byte> OneSidedTraffic::sourceOf(const Stream& stream) {
  return groups_.ranks[stream.gets ? stream.target : stream.origin].data.all().subspan(
      2 * stream.index * kPlaceBytes + stream.offset, stream.bytes.size());
}

std::span<std::byte> OneSidedTraffic::placeOf(const Stream& stream) {
  return groups_.ranks[stream.gets ? stream.origin : stream.target].data.all().subspan(
      (2 * stream.index + 1) * kPlaceBytes + stream.offset, stream.bytes.size());
}

void OneSidedTraffic::requireBlank(const Stream& stream) {
  require(std::ranges::count(placeOf(stream), std::byte{0}) == std::ssize(stream.bytes), "a put has landed late");
}

// One rank may register long after the other has begun.
void OneSidedTraffic::visit(int rank) {
  for (int peer = 0; peer < 2; ++peer) {
    throwIfAny(groups_[rank].status(peer).receiveFailure);
    throwIfAny(groups_[rank].status(peer).sendFailure);
  }
  if (!isRegistered_[rank] && !random_.oneIn(3)) return;
  if (!std::exchange(isRegistered_[rank], true))
    groups_.addWindows(rank, onGpu_[rank], onGpu_[rank] && !random_.oneIn(3), signalsAreReset_);
  for (Stream& stream : streams_) {
    if (stream.isDue) watch(stream);
    if (stream.origin != rank) continue;
    if (!stream.gets && stream.ticket != 0 && groups_[rank].status(stream.target).sent >= stream.ticket) {
      std::ranges::fill(sourceOf(stream), std::byte{0xee});
      stream.ticket = 0;
    }
    if (!stream.isDue && stream.ticket == 0 && stream.roundsLeft != 0) begin(stream);
  }
}

void OneSidedTraffic::begin(Stream& stream) {
  requireBlank(stream);
  --stream.roundsLeft;
  stream.isDue = true;
  stream.bytes.resize(random_.between(0, stream.largest));
  stream.offset = random_.below(std::min<size_t>(kPlaceBytes - stream.bytes.size() + 1, 40));
  for (size_t at = 0, value = random_.below(255); at < stream.bytes.size(); ++at)
    stream.bytes[at] = static_cast<std::byte>(1 + (value + at + at / 255) % 255);
  std::ranges::copy(stream.bytes, sourceOf(stream).begin());

  rma::Group& group = groups_[stream.origin];
  const size_t from = 2 * stream.index * kPlaceBytes + stream.offset;
  size_t done = 0;
  do {
    const size_t part = random_.between(stream.bytes.size() / 8, stream.bytes.size());
    const size_t bytes = std::min(std::max<size_t>(part, 1), stream.bytes.size() - done);
    stream.ticket = group.post(stream.target, {stream.gets ? Operation::kGet : Operation::kPut,
                                               {GroupPair::kData, from + kPlaceBytes + done},
                                               {GroupPair::kData, from + done},
                                               bytes,
                                               /*inOrder=*/random_.oneIn(8),
                                               /*confirm=*/random_.oneIn(2)});
    done += bytes;
  } while (done != stream.bytes.size());
  if (stream.gets) return;

  const uint64_t step = random_.between(1, 1'000'000'000'000);
  stream.after = (stream.before = stream.after) + step;
  group.post(stream.target, addTo(firstWordOf(stream.index), step));
  for (size_t left = random_.oneIn(20) ? 400 : 1; left > 0; --left) {
    sums_[stream.target] += step;
    group.post(stream.target, addTo(kSharedWord, step));
  }
  group.post(stream.target, addTo(firstWordOf(stream.index) + 1, step));
}

// The data is checked at the first moment at which a kernel could have seen the first signal.
void OneSidedTraffic::watch(Stream& stream) {
  uint64_t& first = groups_.word(stream.target, firstWordOf(stream.index));
  uint64_t& second = groups_.word(stream.target, firstWordOf(stream.index) + 1);
  if (stream.gets) {
    if (groups_[stream.origin].status(stream.target).getsDone < stream.ticket) return;
    stream.ticket = 0;
  } else {
    for (const uint64_t word : {first, second})
      require(word == stream.before || word == stream.after, "a signal has been lost or counted twice");
    require(second == stream.before || first == stream.after, "a signal has overtaken another");
    if (first != stream.after) return;
  }
  if (!std::exchange(stream.isChecked, true)) {
    require(std::ranges::equal(placeOf(stream), stream.bytes), "the data is stale when its signal is seen");
    std::ranges::fill(placeOf(stream), std::byte{0});
  }
  if (second != stream.after) return;
  stream.isDue = stream.isChecked = false;
  if (signalsAreReset_ && random_.oneIn(2)) first = second = stream.after = 0;
}

bool OneSidedTraffic::isOver() const {
  return isRegistered_[0] && isRegistered_[1] && std::ranges::all_of(streams_, [](const Stream& stream) {
           return stream.roundsLeft == 0 && !stream.isDue && stream.ticket == 0;
         });
}

void OneSidedTraffic::finish() {
  const auto allAreIdle = [&] {
    return groups_[0].status(0).isIdle && groups_[0].status(1).isIdle && groups_[1].status(0).isIdle &&
           groups_[1].status(1).isIdle;
  };
  pair_.runUntil(allAreIdle, std::chrono::seconds(60));
  for (const Stream& stream : streams_) requireBlank(stream);
  for (int rank = 0; rank < 2; ++rank) {
    require(groups_.word(rank, kSharedWord) == sums_[rank], "a sum is wrong");
    for (const rma::WindowId id : {GroupPair::kData, GroupPair::kSignals}) groups_[rank].removeWindow(id);
  }
  pair_.runUntil(allAreIdle, std::chrono::seconds(60));
  for (GroupPair::Rank& rank : groups_.ranks) rank.group.reset();
}

}  // namespace braid::fabric
