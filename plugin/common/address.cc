#include "common/address.h"

#include <arpa/inet.h>

#include <bit>
#include <cstring>

#include "common/text.h"

namespace braid {
namespace {

constexpr std::array<uint8_t, 12> kV4Mapped = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};

}  // namespace

std::optional<Address> Address::parse(std::string_view literal) {
  const std::string terminated(literal);
  if (in_addr v4{}; inet_pton(AF_INET, terminated.c_str(), &v4) == 1) return fromV4(&v4);
  if (Address v6; inet_pton(AF_INET6, terminated.c_str(), v6.bytes.data()) == 1) return v6;
  return std::nullopt;
}

Address Address::fromV4(const void* fourBytes) {
  Address address;
  std::memcpy(address.bytes.data(), kV4Mapped.data(), kV4Mapped.size());
  std::memcpy(&address.bytes[kV4Mapped.size()], fourBytes, 4);
  return address;
}

Address Address::fromSocket(const sockaddr& address) {
  if (address.sa_family == AF_INET) return fromV4(&reinterpret_cast<const sockaddr_in&>(address).sin_addr);
  Address v6;
  std::memcpy(v6.bytes.data(), &reinterpret_cast<const sockaddr_in6&>(address).sin6_addr, v6.bytes.size());
  return v6;
}

bool Address::isV4() const { return std::memcmp(bytes.data(), kV4Mapped.data(), kV4Mapped.size()) == 0; }

bool Address::isLinkLocal() const {
  return isV4() ? bytes[12] == 169 && bytes[13] == 254 : bytes[0] == 0xfe && (bytes[1] & 0xc0) == 0x80;
}

int Address::commonPrefix(const Address& other) const {
  for (size_t i = 0; i < bytes.size(); ++i) {
    const uint8_t difference = bytes[i] ^ other.bytes[i];
    if (difference != 0) return static_cast<int>(8 * i) + std::countl_zero(difference);
  }
  return 128;
}

std::string Address::toString() const {
  std::array<char, INET6_ADDRSTRLEN> literal{};
  inet_ntop(family(), &bytes[isV4() ? kV4Mapped.size() : 0], literal.data(), literal.size());
  return literal.data();
}

std::optional<Subnet> Subnet::parse(std::string_view literal) {
  const size_t slash = literal.find('/');
  if (slash == std::string_view::npos) return std::nullopt;
  const auto base = Address::parse(literal.substr(0, slash));
  const auto bits = parseInteger(literal.substr(slash + 1));
  if (!base || !bits || *bits < 0 || *bits > (base->isV4() ? 32 : 128)) return std::nullopt;
  return Subnet{*base, static_cast<uint8_t>(*bits + (base->isV4() ? Address::kV4Prefix : 0))};
}

std::string SocketAddress::toString() const {
  return address.isV4() ? text("{}:{}", address.toString(), port) : text("[{}]:{}", address.toString(), port);
}

}  // namespace braid
