#include <random>

#include "expect_error.h"
#include "net/cm/messages.h"
#include "net/transport/verbs/wire.h"

namespace braid::test {
namespace {

template <typename Message>
void expectRobust(const Message& message) {
  const auto whole = encodeMessage(message);
  EXPECT_EQ(encodeMessage(decodeMessage<Message>(whole)), whole);
  for (auto end = whole.begin(); end != whole.end(); ++end) {
    EXPECT_THAT(errorOf([&] { decodeMessage<Message>({whole.begin(), end}); }), HasSubstr("cut short"));
  }
  std::mt19937 random(1);
  int refused = 0;
  for (int round = 0; round < 500; ++round) {
    auto damaged = whole;
    damaged[random() % damaged.size()] = static_cast<std::byte>(random());
    refused += errorOf([&] { decodeMessage<Message>(damaged); }) != "(no error)" ? 1 : 0;
  }
  EXPECT_GT(refused, 0);
}

TEST(Messages, SurviveTheWireAndRefuseDamage) {
  const verbs::LanesInfo lanes{{*Address::parse("10.0.0.1"), 2}, {1, 2}, {3, 4}, {{5, 6}, {7, 8}}};
  expectRobust(
      HostInfo{"h1", 7, true, true, 128, {{.name = "sim0:1", .link = Link::kRoce, .mtu = IBV_MTU_1024}}, "none"});
  expectRobust(LaneRequest{{1, 2, 9}, 1, true, false, 3, 104, 77, lanes});
  expectRobust(LaneReply{lanes, {Fault::kSystem, "no room"}});
  expectRobust(Commit{{{0, 1}, {1, 0}}});
  expectRobust(Probe{{1, 2}, 3});
  expectRobust(ProbeReply{{1, Confirm::kWithFirstStream, 2}, 3});
}

TEST(Messages, RefuseCountsBeyondTheLimits) {
  const auto error = []<typename Message>(const Message& message) {
    return errorOf([&] { decodeMessage<Message>(encodeMessage(message)); });
  };
  EXPECT_THAT(error(Commit{}), HasSubstr("number of routes as 0"));
  EXPECT_THAT(error(Commit{std::vector<Pair>(11)}), HasSubstr("number of routes as 11"));
  EXPECT_THAT(error(Confirm{.controlRoute = kMaxRoutes}), HasSubstr("a route as 10"));
  EXPECT_THAT(error(LaneRequest{.first = {.lane = 7}, .lanes = {.queuePairs = {{}, {}}}}),
              HasSubstr("number of lanes as 2"));
}

TEST(Messages, KeepAPeersTextOnOneLine) {
  EXPECT_EQ(decodeMessage<Refusal>(encodeMessage(Refusal{Fault::kUsage, "a\nb\x1b[0m"})).reason, "a\\x0ab\\x1b[0m");
}

TEST(Messages, KeepAPeersNamesAsText) {
  const auto heard = [](const std::string& name) {
    const auto read = decodeMessage<HostInfo>(encodeMessage(HostInfo{.host = name, .endpoints = {{.name = name}}}));
    KeptLog kept;
    kept.log.warn("{}", name);
    EXPECT_EQ(read.endpoints[0].name, read.host);
    EXPECT_THAT(kept.lines, ElementsAre("NET/Braid: " + read.host));
    return read.host;
  };
  EXPECT_EQ(heard("kühl-节点 %s%n {}"), "kühl-节点 %s%n {}");
  EXPECT_EQ(heard(std::string("a\0\r\x7f", 4)), R"(a\x00\x0d\x7f)");
  EXPECT_EQ(heard("\x9b \xc2\x9b \xe4\xb8"), R"(\x9b \xc2\x9b \xe4\xb8)");  // a terminal's commands; half a character
  EXPECT_EQ(heard("\u2028 \u202e\u202c \uffff"), R"(\xe2\x80\xa8 \xe2\x80\xae\xe2\x80\xac \xef\xbf\xbf)");
}

TEST(Handle, KeepsTheAddressesThatFit) {
  Handle handle{.secret = {std::byte{9}}, .addresses = {{*Address::parse("10.0.0.1"), 80}}};
  handle.addresses.resize(9, {*Address::parse("fd00::1"), 443});
  std::array<std::byte, Handle::kBytes> bytes{};
  handle.store(bytes);
  const Handle loaded = Handle::load(bytes);
  EXPECT_EQ(loaded.secret, handle.secret);
  ASSERT_EQ(loaded.addresses.size(), 6);
  EXPECT_EQ(loaded.addresses.front().toString(), "10.0.0.1:80");
  EXPECT_EQ(loaded.addresses.back().toString(), "[fd00::1]:443");

  bytes[24] = std::byte{255};
  EXPECT_NE(errorOf([&] { Handle::load(bytes); }), "(no error)");
}

TEST(CtsEntry, IsTakenOnlyWholeAndForItsOwnBuffer) {
  constexpr Sequence kBuffer = UINT32_MAX;
  verbs::CtsEntry old;
  verbs::CtsEntry fresh;
  Cts cts;
  EXPECT_FALSE(old.load(0, cts));
  EXPECT_FALSE(old.load(kBuffer, cts));
  old.store(kBuffer - kMaxMessages, {1, 2, 3, {CreditTerms::kPregranted}, 1, 0, {1, 2, 3, 4, 5, 6, 7, 8}});
  fresh.store(kBuffer, {4, 5, -6, {CreditTerms::kByFanIn, 28}, 3, 2, {9, 8, 7, 6, 5, 4, 3, 2}});
  EXPECT_FALSE(old.load(kBuffer, cts));
  // A spare route's ring may keep an entry for as long as the sequence takes to come round.
  EXPECT_FALSE(fresh.load(kBuffer + (Sequence{1} << 32), cts));

  for (unsigned landed = 0; landed < 256; ++landed) {
    std::array<uint64_t, 8> words;
    for (size_t word = 0; word < words.size(); ++word) {
      words[word] = std::bit_cast<std::array<uint64_t, 8>>((landed >> word & 1) != 0 ? fresh : old)[word];
    }
    EXPECT_EQ(std::bit_cast<verbs::CtsEntry>(words).load(kBuffer, cts), landed == 255) << landed;
  }
  EXPECT_EQ(cts.tag, -6);
  EXPECT_EQ(+cts.credit.fanIn, 28);
  EXPECT_EQ(cts.keyed, 3);
  EXPECT_EQ(cts.bounced, 2);
  EXPECT_EQ(cts.keys.back(), 2);
}

}  // namespace
}  // namespace braid::test
