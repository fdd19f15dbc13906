#pragma once

#include <sys/socket.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace braid {

// An IP address or a GID. IPv4 is held as ::ffff:a.b.c.d, as in a RoCE GID, and prefix lengths count all 128 bits.
struct Address {
  static constexpr int kV4Prefix = 96;

  static std::optional<Address> parse(std::string_view literal);
  static Address fromV4(const void* fourBytes);
  static Address fromSocket(const sockaddr& address);

  bool isV4() const;
  bool isZero() const { return *this == Address{}; }
  bool isLinkLocal() const;
  bool isV6LinkLocal() const { return !isV4() && isLinkLocal(); }
  int family() const { return isV4() ? AF_INET : AF_INET6; }
  int commonPrefix(const Address& other) const;
  std::string toString() const;

  bool operator==(const Address&) const = default;
  bool operator<(const Address& other) const { return bytes < other.bytes; }

  std::array<uint8_t, 16> bytes{};
};

struct Subnet {
  // "10.1.0.0/16" or "2001:db8::/32".
  static std::optional<Subnet> parse(std::string_view literal);

  bool contains(const Address& other) const {
    return address.isV4() == other.isV4() && address.commonPrefix(other) >= prefix;
  }

  Address address;
  uint8_t prefix = 0;
};

struct SocketAddress {
  std::string toString() const;

  Address address;
  uint16_t port = 0;
};

}  // namespace braid
