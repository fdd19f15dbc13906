#include "common/topology/gid.h"

#include <algorithm>
#include <tuple>

namespace braid {
namespace {

std::optional<Gid> atIndex(std::span<const Gid> table, int index) {
  const auto found = std::find_if(table.begin(), table.end(), [&](const Gid& gid) { return gid.index == index; });
  return found != table.end() ? std::optional(*found) : std::nullopt;
}

// An InfiniBand slot with no GUID in it still shows the subnet's prefix.
bool hasGuid(const Address& gid) {
  return std::any_of(gid.bytes.begin() + 8, gid.bytes.end(), [](auto byte) { return byte != 0; });
}

}  // namespace

uint16_t floatingLid(const Address& gid) { return static_cast<uint16_t>(gid.bytes[4] << 8 | gid.bytes[5]); }

std::optional<Gid> chooseGid(Link link, std::span<const Gid> table, const NcclSettings& nccl) {
  if (link == Link::kInfiniBand) {
    const auto routable = atIndex(table, nccl.routableGidIndex);
    return routable && hasGuid(routable->address) && floatingLid(routable->address) != 0 ? routable : atIndex(table, 0);
  }
  if (nccl.gidIndex >= 0) return atIndex(table, nccl.gidIndex);

  // The first of the best. A routable address of the other family beats a link-local one, so IPv6 needs no setting.
  // In a pod, the table may also list the addresses of the host and of other pods.
  const auto merit = [&](const Gid& gid) {
    return std::tuple(nccl.addressRange && nccl.addressRange->contains(gid.address), !gid.address.isLinkLocal(),
                      gid.visible, gid.address.family() == nccl.addressFamily, gid.roceVersion == nccl.roceVersion);
  };
  const auto best =
      std::max_element(table.begin(), table.end(), [&](const Gid& a, const Gid& b) { return merit(a) < merit(b); });
  return best != table.end() ? std::optional(*best) : std::nullopt;
}

}  // namespace braid
