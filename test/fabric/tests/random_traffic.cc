#include "random_traffic.h"

#include <cstring>

#include "common/text.h"

namespace braid::fabric {
namespace {

constexpr size_t kLargestMessage = 5 << 20;
constexpr size_t kBytesInAll = 16 << 20;
constexpr size_t kMostExchanges = 300;
constexpr size_t kGuardBytes = 64;
// Fills whatever is not a message under way.
constexpr int kBlank = 0xa5;

// Messages are windows on it, so that a misplaced piece shows, and an unoptimised build has no pattern to compute.
std::span<const std::byte> noise() {
  static const std::vector<uint64_t> words = [] {
    std::vector<uint64_t> made(kLargestMessage / sizeof(uint64_t) + 1024);
    std::mt19937_64 engine;
    for (uint64_t& word : made) word = engine();
    return made;
  }();
  return std::as_bytes(std::span(words));
}

}  // namespace

RandomTraffic::RandomTraffic(Cluster& cluster, Random& random)
    : cluster_(cluster), random_(random), endsByRank_(cluster.size()), partsByRank_(cluster.size()) {
  connect();
  for (size_t bytes = 0, count = 0; bytes < kBytesInAll && count < kMostExchanges;) {
    const size_t link = random.below(ends_.size() / 2);
    for (size_t burst = random.oneIn(4) ? random.between(2, 40) : 1; burst > 0 && bytes < kBytesInAll; --burst) {
      bytes += addExchange(ends_[2 * link], ends_[2 * link + 1]);
      ++count;
    }
  }
  for (End& end : ends_) {
    end.buffer = std::make_unique_for_overwrite<std::byte[]>(end.bufferBytes);
    std::memset(end.buffer.get(), kBlank, end.bufferBytes);
    end.memory = cluster.plugin(end.rank).registerMemory(end.connection, {end.buffer.get(), end.bufferBytes});
    endsByRank_[end.rank].push_back(&end);
  }
}

// Half of the links end at rank 0, so that it has more senders than it would let in at once.
void RandomTraffic::connect() {
  const int ranks = cluster_.size();
  std::vector<Link> links(random_.between(2, 24));
  for (Link& link : links) {
    const int to = random_.oneIn(2) ? 0 : static_cast<int>(random_.below(ranks));
    link = {static_cast<int>((to + random_.between(1, ranks - 1)) % ranks), to, static_cast<int>(random_.below(4))};
  }
  for (int rank = 0; rank < ranks; ++rank) {
    if (random_.oneIn(2)) cluster_.plugin(rank).expect(static_cast<int>(random_.between(1, 64)));
  }
  cluster_.connect(links);
  for (const Link& link : links) {
    ends_.push_back({link.from, link.to, true, link.sender, random_.between(1, Plugin::kMostRequests), kGuardBytes});
    ends_.push_back({link.to, link.from, false, link.receiver, random_.between(1, Plugin::kMostRequests), kGuardBytes});
  }
}

size_t RandomTraffic::drawSize() {
  if (random_.oneIn(10)) return 0;
  if (random_.oneIn(150)) return random_.between(1 << 20, kLargestMessage);
  const size_t power = size_t{1} << (random_.oneIn(3) ? random_.between(15, 17) : random_.below(18));
  return random_.oneIn(2) ? power : random_.between(power / 2, 2 * power);
}

size_t RandomTraffic::addExchange(End& sender, End& receiver) {
  std::vector<int> tags = random_.permutation(Plugin::kLargestGroup);
  tags.resize(random_.oneIn(4) ? random_.between(2, Plugin::kLargestGroup) : 1);
  std::vector<Message> messages;
  size_t bytes = 0;
  for (const int tag : tags) {
    const size_t size = drawSize();
    messages.push_back({tag, noise().subspan(random_.below(noise().size() - size), size)});
    bytes += size;
  }
  addPart(receiver, messages);
  random_.shuffle(messages);
  addPart(sender, messages);
  return bytes;
}

void RandomTraffic::addPart(End& end, std::vector<Message> messages) {
  for (Message& message : messages) {
    message.offset = end.bufferBytes;
    message.room = message.content.size() + (!end.sends && random_.oneIn(4) ? random_.below(128 << 10) : 0);
    end.bufferBytes += message.room + kGuardBytes;
  }
  std::vector<const Part*>& earlier = partsByRank_[end.rank];
  Part& part = end.parts.emplace_back(Part{std::move(messages)});
  if (!earlier.empty() && random_.oneIn(4)) {
    part.after = random_.oneIn(2) ? earlier.back() : earlier[random_.below(earlier.size())];
  }
  if (random_.oneIn(16)) part.hesitation = Nanoseconds(random_.below(2'000'000));
  earlier.push_back(&part);
  ++unfinished_;
}

void RandomTraffic::visit(int rank) {
  std::vector<End*>& ends = endsByRank_[rank];
  random_.shuffle(ends);
  for (End* end : ends) {
    for (size_t tries = random_.below(4); tries > 0; --tries) post(*end);
    for (size_t tries = random_.below(4); tries > 0; --tries) test(*end);
  }
}

void RandomTraffic::post(End& end) {
  if (end.started == end.parts.size() || end.started - end.done == end.window) return;
  Part& part = end.parts[end.started];
  if (part.after != nullptr && !part.after->done) return;
  if (part.due == Nanoseconds{}) part.due = cluster_.now() + part.hesitation;
  if (cluster_.now() < part.due) return;

  std::vector<Buffer> buffers;
  buffers.reserve(part.messages.size());
  for (const Message& each : part.messages) {
    buffers.push_back({&end.buffer[each.offset], each.room, each.tag, end.memory});
  }
  if (end.sends && part.filled == part.posted) {
    const Message& message = part.messages[part.filled++];
    std::memcpy(&end.buffer[message.offset], message.content.data(), message.content.size());
  }
  Plugin& plugin = cluster_.plugin(end.rank);
  void* const request =
      end.sends ? plugin.send(end.connection, buffers[part.posted]) : plugin.receive(end.connection, buffers);
  if (request == nullptr) return;
  part.requests.push_back(request);
  part.posted = end.sends ? part.posted + 1 : part.messages.size();
  if (part.posted == part.messages.size()) ++end.started;
}

void RandomTraffic::test(End& end) {
  if (end.done == end.parts.size()) return;
  Part& part = end.parts[end.done];
  std::array<int, Plugin::kLargestGroup> sizes{};
  if (part.tested == part.requests.size() || !cluster_.plugin(end.rank).test(part.requests[part.tested], sizes)) return;
  cluster_.noteProgress();

  // Blanking a finished message shows up a plugin that reads or writes it later.
  const std::span<const Message> all = part.messages;
  const std::span<const Message> finished = end.sends ? all.subspan(part.tested, 1) : all;
  for (size_t i = 0; i < finished.size(); ++i) {
    const std::span<const std::byte> content = finished[i].content;
    std::byte* const place = &end.buffer[finished[i].offset];
    const bool sizeIsRight = end.sends || std::cmp_equal(sizes[i], content.size());
    if (!sizeIsRight || std::memcmp(place, content.data(), content.size()) != 0) {
      throw std::runtime_error(text("rank {} has a wrong {} in a message of {} bytes with rank {}", end.rank,
                                    sizeIsRight ? "byte" : "size", content.size(), end.peer));
    }
    std::memset(place, kBlank, content.size());
  }
  if (++part.tested < part.messages.size() && end.sends) return;
  part.done = true;
  ++end.done;
  --unfinished_;
}

void RandomTraffic::requireNoStrayWrite() const {
  for (const End& end : ends_) {
    const std::byte* const bytes = end.buffer.get();
    if (bytes[0] == std::byte{kBlank} && std::memcmp(bytes, bytes + 1, end.bufferBytes - 1) == 0) continue;
    throw std::runtime_error(text("rank {} has a stray write in its buffer for rank {}", end.rank, end.peer));
  }
}

std::string RandomTraffic::describeWaits() const {
  std::string lines;
  for (const End& end : ends_) {
    if (end.done == end.parts.size()) continue;
    lines += text("\nrank {} is {} rank {}: of {} exchanges, {} are posted and {} done", end.rank,
                  end.sends ? "sending to" : "receiving from", end.peer, end.parts.size(), end.started, end.done);
  }
  return lines;
}

}  // namespace braid::fabric
