// NCCL's handle and each handshake message, as bytes. The first byte of an input says which.
#include "handshake/messages.h"

#include "target.h"

namespace braid::fuzz {
namespace {

using HandleBytes = std::array<std::byte, Handle::kBytes>;

template <typename Message>
std::string encoded(const Message& message) {
  Writer writer;
  message.write(writer);
  return {reinterpret_cast<const char*>(writer.bytes().data()), writer.bytes().size()};
}

template <typename Message>
Message decoded(std::string_view bytes) {
  const auto raw = std::as_bytes(std::span(bytes));
  Reader reader({raw.begin(), raw.end()});
  return Message::read(reader);
}

void inspect(const auto& /*message*/) {}
void inspect(const Refusal& refusal) { requireText(refusal.reason); }

void inspect(const VerbsAnswer& answer) {
  for (const VerbsAnswer::Route& route : answer.routes) inspect(route.failure);
}

void inspect(const Introduction& introduction) {
  requireText(introduction.host);
  requireText(introduction.tunerDigest);
  for (const EndpointInfo& endpoint : introduction.endpoints) requireText(endpoint.label());
}

void inspect(const Commit& commit) {
  require(commit.routes.size() + commit.lastResort.size() <= kMaxRoutes, "a connection has room for the routes");
  require(commit.expressRoute < commit.routes.size(), "the express stream is on one of the routes");
}

void inspect(const Extension& extension) {
  require(extension.place.route < kMaxRoutes && extension.place.lane <= kSidePlace, "a connection has the place");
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
  require(again == written || written.size() > Writer::kMaxText, "a message reads back as it was written");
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
    case MessageType::kIntroduction:
      return readBack<Introduction>(body);
    case MessageType::kVerbsOffer:
      return readBack<VerbsOffer>(body);
    case MessageType::kVerbsAnswer:
      return readBack<VerbsAnswer>(body);
    case MessageType::kCommit:
      return readBack<Commit>(body);
    case MessageType::kReady:
      return readBack<Ready>(body);
    case MessageType::kExtension:
      return readBack<Extension>(body);
    case MessageType::kKnock:
      return readBack<Knock>(body);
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
      seedOf(Introduction{.host = "h1",
                          .endpoints = {{.name = "sim0:1", .link = Link::kRoce, .mtu = IBV_MTU_1024}, {.name = "lo"}},
                          .tunerDigest = "none"}),
      seedOf(VerbsOffer{3, 104, 77, {{1, {0, 1}, {3, 4}, {{5, 6}, {7, 8}}}}}),
      seedOf(VerbsAnswer{{{{{5, 6}}, {1, 2}, {}}, {{}, {}, {Fault::kSystem, "no room"}}}}),
      seedOf(Commit{true, {{{0, 1}, {1}}, {{1, 0}, {}}}, {{2, 3}}, 1}),
      seedOf(Commit{false, {{{0, 0}, {1, 2}}}}),
      seedOf(Extension{{7, 1, 9}, true}),
      seedOf(Knock{{1, 2}}),
  };
}

}  // namespace

const Target kMessages{"messages", runMessage, messageSeeds};

}  // namespace braid::fuzz
