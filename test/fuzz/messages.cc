// NCCL's handle and each handshake message, as bytes. The first byte of an input says which.
#include "net/cm/messages.h"

#include "target.h"

namespace braid::fuzz {
namespace {

using HandleBytes = std::array<std::byte, Handle::kBytes>;

template <typename Message>
std::string encoded(const Message& message) {
  const std::vector<std::byte> bytes = encodeMessage(message);
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

template <typename Message>
Message decoded(std::string_view bytes) {
  const auto raw = std::as_bytes(std::span(bytes));
  return decodeMessage<Message>({raw.begin(), raw.end()});
}

void inspect(const auto& /*message*/) {}
void inspect(const Refusal& refusal) { requireText(refusal.reason); }

void inspect(const LaneReply& answer) { inspect(answer.failure); }

void inspect(const HostInfo& info) {
  requireText(info.host);
  requireText(info.tunerDigest);
  for (const EndpointInfo& endpoint : info.endpoints) requireText(endpoint.label());
}

void inspect(const Commit& commit) {
  require(commit.routes.size() <= kMaxRoutes, "a connection has room for the routes");
}

void inspect(const LaneRequest& request) {
  require(request.first.lane + request.lanes.queuePairs.size() <= kMaxLanesPerRoute, "a route has room for the lanes");
}

template <typename Message>
std::string readBack(std::string_view bytes) {
  Message message;
  try {
    message = decoded<Message>(bytes);
  } catch (const Error& error) {
    requireText(error.what());
    return error.what();
  }
  inspect(message);
  const std::string written = encoded(message);
  const std::string again = encoded(decoded<Message>(written));
  // Escapes may have made a text so long that it is cut.
  require(again == written || written.size() > codec::Writer::kMaxText, "a message reads back as it was written");
  return "read";
}

std::string readHandle(Input& input) {
  Handle handle;
  try {
    handle = Handle::load(input.take<HandleBytes>());
  } catch (const Error& error) {
    requireText(error.what());
    return error.what();
  }
  HandleBytes written;
  handle.store(written);
  const Handle again = Handle::load(written);
  const auto same = [](const SocketAddress& a, const SocketAddress& b) { return a.toString() == b.toString(); };
  require(again.secret == handle.secret && std::ranges::equal(again.addresses, handle.addresses, same),
          "a handle reads back as it was written");
  return "read";
}

std::string runMessage(std::string_view bytes) {
  Input input(bytes);
  const auto type = static_cast<MessageType>(input.byte());
  const std::string_view body = Input(input).bytes(SIZE_MAX);
  switch (type) {
    case MessageType::kRefusal:
      return readBack<Refusal>(body);
    case MessageType::kHostInfo:
      return readBack<HostInfo>(body);
    case MessageType::kLaneRequest:
      return readBack<LaneRequest>(body);
    case MessageType::kLaneReply:
      return readBack<LaneReply>(body);
    case MessageType::kCommit:
      return readBack<Commit>(body);
    case MessageType::kReady:
      return readBack<Ready>(body);
    case MessageType::kProbe:
      return readBack<Probe>(body);
    case MessageType::kProbeReply:
      return readBack<ProbeReply>(body);
    case MessageType::kConfirm:
      return readBack<Confirm>(body);
  }
  return readHandle(input);
}

template <typename Message>
Seed seedOf(const Message& message) {
  return {static_cast<char>(Message::kType) + encoded(message), "read"};
}

std::vector<Seed> messageSeeds() {
  HandleBytes handle;
  Handle{.addresses = {{*Address::parse("192.0.2.1"), 80}, {*Address::parse("2001:db8::1"), 443}}}.store(handle);
  return {
      {packed('\0', handle), "read"},
      seedOf(Refusal{Fault::kUsage, "a\nb \u00b5 \u009b \u202e\u202c \xff"}),
      seedOf(HostInfo{.host = "h1",
                      .endpoints = {{.name = "sim0:1", .link = Link::kRoce, .mtu = IBV_MTU_1024}, {.name = "lo"}},
                      .tunerDigest = "none"}),
      seedOf(LaneRequest{{0, 1, 9}, 1, true, false, 3, 104, 77, {.queuePairs = {{5, 6}, {7, 8}}}}),
      seedOf(LaneRequest{.first = {.lane = kControlLane}}),
      seedOf(LaneReply{{.queuePairs = {{5, 6}}}, {Fault::kSystem, "no room"}}),
      seedOf(Commit{{{0, 1}, {1, 0}}}),
      seedOf(Probe{{1, 2}}),
      seedOf(ProbeReply{{1, Confirm::kWithFirstStream, 2}, 3}),
      seedOf(Confirm{}),
  };
}

}  // namespace

const Target kMessages{"messages", runMessage, messageSeeds};

}  // namespace braid::fuzz
