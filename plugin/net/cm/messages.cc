#include "net/cm/messages.h"

#include <algorithm>
#include <functional>

namespace braid {
namespace {

using V4Bytes = std::array<uint8_t, 4>;

}  // namespace

Secret secretOfRank(Secret group, uint32_t rank) {
  const auto bytes = std::as_bytes(std::span(&rank, 1));
  std::ranges::transform(bytes, std::span(group).last(sizeof rank), group.end() - sizeof rank, std::bit_xor());
  return group;
}

bool isOfGroup(const Secret& secret, const Secret& group) {
  return std::equal(secret.begin(), secret.end() - sizeof(uint32_t), group.begin());
}

void Handle::store(std::span<std::byte, kBytes> bytes) const {
  constexpr size_t kHead = sizeof(Signature) + sizeof(Secret) + 1;
  codec::Writer list;
  uint8_t count = 0;
  for (const auto& [address, port] : addresses) {
    if (kHead + list.bytes().size() + (address.isV4() ? 7 : 19) > kBytes) break;
    list.put<uint8_t>(address.isV4() ? 4 : 6);
    list.put(port);
    for (const uint8_t byte : std::span(address.bytes).last(address.isV4() ? 4 : 16)) list.put(byte);
    ++count;
  }
  codec::Writer head;
  head.put(Signature());
  head.put(secret);
  head.put(count);
  auto end = std::copy(head.bytes().begin(), head.bytes().end(), bytes.begin());
  end = std::copy(list.bytes().begin(), list.bytes().end(), end);
  std::fill(end, bytes.end(), std::byte{0});
}

Handle Handle::load(std::span<const std::byte, kBytes> bytes) {
  codec::Reader reader({bytes.begin(), bytes.end()});
  const auto signature = reader.get<Signature>();
  if (!signature.isBraid()) {
    throw Error(Fault::kUsage,
                "the peer's handle is from another network plugin; set NCCL_NET_PLUGIN=braid on every rank, and "
                "NCCL_NET=Braid to see where it fails to load");
  }
  if (signature.version != kProtocolVersion) {
    throw Error(Fault::kUsage, "the peer's handle is of protocol version {}, not {}; install one Braid on all hosts",
                signature.version, kProtocolVersion);
  }
  Handle handle{.secret = reader.get<Secret>()};
  handle.addresses.resize(reader.get<uint8_t>());
  for (auto& [address, port] : handle.addresses) {
    const auto family = reader.get<uint8_t>();
    if (family != 4 && family != 6) throw Error(Fault::kUsage, "the peer's handle is damaged");
    port = reader.get<uint16_t>();
    address = family == 4 ? Address::fromV4(reader.get<V4Bytes>().data()) : reader.get<Address>();
  }
  if (handle.addresses.empty()) throw Error(Fault::kUsage, "the peer's handle is damaged: it has no address");
  return handle;
}

}  // namespace braid
