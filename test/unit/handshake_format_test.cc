#include <random>

#include "expect_error.h"
#include "handshake/messages.h"

namespace braid::test {
namespace {

template <typename Message>
std::vector<std::byte> encoded(const Message& message) {
  Writer writer;
  message.write(writer);
  return writer.bytes();
}

template <typename Message>
Message decoded(const std::vector<std::byte>& bytes) {
  Reader reader(bytes);
  return Message::read(reader);
}

template <typename Message>
void expectRobust(const Message& message) {
  const auto whole = encoded(message);
  EXPECT_EQ(encoded(decoded<Message>(whole)), whole);
  for (auto end = whole.begin(); end != whole.end(); ++end) {
    EXPECT_THAT(errorOf([&] { decoded<Message>({whole.begin(), end}); }), HasSubstr("cut short"));
  }
  std::mt19937 random(1);
  int refused = 0;
  for (int round = 0; round < 500; ++round) {
    auto damaged = whole;
    damaged[random() % damaged.size()] = static_cast<std::byte>(random());
    refused += errorOf([&] { decoded<Message>(damaged); }) != "(no error)" ? 1 : 0;
  }
  EXPECT_GT(refused, 0);
}

TEST(Messages, SurviveTheWireAndRefuseDamage) {
  expectRobust(Introduction{
      "h1", 7, true, 128, 3, true, {{.name = "sim0:1", .link = Link::kRoce, .mtu = IBV_MTU_1024}}, "none"});
  expectRobust(VerbsOffer{3, 104, 77, {{1, {0, 1}, {3, 4}, {{5, 6}, {7, 8}}}}});
  expectRobust(VerbsAnswer{{{{{5, 6}}, {1, 2}, {}}, {{}, {}, {Fault::kSystem, "no room"}}}});
  expectRobust(Commit{true, {{{0, 1}, {1}}, {{1, 0}, {}}}, {{2, 3}}, 1});
  expectRobust(Extension{{7, 1, 9}, true});
  expectRobust(Knock{{1, 2}});
}

TEST(Messages, RefuseCountsBeyondTheLimits) {
  const auto error = [](const Commit& commit) { return errorOf([&] { decoded<Commit>(encoded(commit)); }); };
  EXPECT_THAT(error({}), HasSubstr("number of routes as 0"));
  EXPECT_THAT(error({.verbs = true, .routes = std::vector<Commit::Route>(9)}), HasSubstr("number of routes as 9"));
  EXPECT_THAT(error({.routes = {{{}, std::vector<Ticket>(9)}}}), HasSubstr("number of tickets as 9"));
}

TEST(Messages, KeepAPeersTextOnOneLine) {
  EXPECT_EQ(decoded<Refusal>(encoded(Refusal{Fault::kUsage, "a\nb\x1b[0m"})).reason, "a\\x0ab\\x1b[0m");
}

TEST(Messages, KeepAPeersNamesAsText) {
  const auto heard = [](const std::string& name) {
    const auto read = decoded<Introduction>(encoded(Introduction{.host = name, .endpoints = {{.name = name}}}));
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

TEST(SealedAdvert, IsTakenOnlyWholeAndInItsOwnLap) {
  verbs::SealedAdvert old;
  verbs::SealedAdvert fresh;
  Advert advert;
  EXPECT_FALSE(old.load(0, advert));
  EXPECT_FALSE(old.load(UINT32_MAX, advert));
  old.store(UINT32_MAX - kMaxMessages, {1, 2, 3, kPrepaid, false, 1, {1, 2, 3, 4, 5, 6, 7, 8}});
  fresh.store(UINT32_MAX, {4, 5, -6, 28, true, 3, {9, 8, 7, 6, 5, 4, 3, 2}});
  EXPECT_FALSE(old.load(UINT32_MAX, advert));

  for (unsigned landed = 0; landed < 256; ++landed) {
    std::array<uint64_t, 8> words;
    for (size_t word = 0; word < words.size(); ++word) {
      words[word] = std::bit_cast<std::array<uint64_t, 8>>((landed >> word & 1) != 0 ? fresh : old)[word];
    }
    EXPECT_EQ(std::bit_cast<verbs::SealedAdvert>(words).load(UINT32_MAX, advert), landed == 255) << landed;
  }
  EXPECT_EQ(advert.tag, -6);
  EXPECT_EQ(advert.crowd, 28);
  EXPECT_TRUE(advert.staged);
  EXPECT_EQ(advert.routes, 3);
  EXPECT_EQ(advert.keys.back(), 2);
}

}  // namespace
}  // namespace braid::test
