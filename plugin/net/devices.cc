#include "net/devices.h"

#include <algorithm>

#include "common/error.h"

namespace braid {
namespace {

// NCCL tells fused planes from single ones by this bit.
constexpr int kFusedPlanes = 1 << 14;

// A name equal to one of NCCL's own devices would inherit that device's properties.
std::string nameOf(const Rail& rail) { return "braid-" + (rail.port == 1 ? rail.device : rail.name); }

}  // namespace

Devices::Devices(const Host& host) : host_(host), physical_(host.deviceRails().size()), counted_(physical_) {
  for (const Rail& rail : host.deviceRails()) {
    const size_t index = &rail - host.rails().data();
    const auto [pciPath, guid] = host.placeOf(index);
    Device device{.name = nameOf(rail),
                  .rmaName = nameOf(rail) + "-rma",
                  .pciPath = pciPath,
                  .rails = {index},
                  .members = {static_cast<int>(byIndex_.size())},
                  .guid = guid,
                  .port = rail.port,
                  .speedMbps = rail.speedMbps,
                  .railId = rail.railId,
                  .planeId = rail.planeId,
                  .peerMemory = host.hasPeerMemory(index),
                  .dmaBuf = host.hasDmaBuf(index),
                  .forceFlush = rail.dataDirect};
    // The functions of one card all say port 1, and NCCL would have them share one port's bandwidth. With
    // Socket Direct they really do, and lie on different buses.
    const auto clashes = [&](const Device& other) {
      return other.guid == device.guid && other.port == device.port && other.pciPath == device.pciPath;
    };
    while (std::any_of(storage_.begin(), storage_.end(), clashes)) ++device.port;
    byIndex_.push_back(&storage_.emplace_back(std::move(device)));
  }
}

int Devices::count() const {
  const std::lock_guard lock(mutex_);
  return static_cast<int>(counted_);
}

const Device& Devices::at(int index) const {
  const std::lock_guard lock(mutex_);
  if (index < 0 || static_cast<size_t>(index) >= byIndex_.size()) {
    throw Error(Fault::kUsage, "there is no device {}; there are {}", index, counted_);
  }
  return *byIndex_[index];
}

int Devices::fuse(std::span<const int> members) {
  const std::lock_guard lock(mutex_);
  Device fused;
  for (const int member : members) {
    if (static_cast<size_t>(member) >= physical_ || std::ranges::count(fused.members, member) != 0) {
      throw Error(Fault::kUsage, "cannot fuse device {}: name each of the {} physical ones once", member, physical_);
    }
    const Device& part = *byIndex_[member];
    const size_t rail = part.rails.front();
    if (fused.rails.empty()) {
      fused = part;
      if (members.size() > 1 && part.planeId >= 0) fused.planeId = kFusedPlanes | 1 << part.planeId % 14;
      if (members.size() == 1) fused.name += "+";
      continue;
    }
    if (host_.rails()[rail].link != host_.rails()[fused.rails.front()].link) {
      throw Error(Fault::kUsage, "cannot fuse {} with {}: their link layers differ; choose one kind with NCCL_IB_HCA",
                  fused.name, part.name);
    }
    fused.name += "+" + part.name;
    fused.rails.push_back(rail);
    fused.members.push_back(member);
    fused.forceFlush |= part.forceFlush;
    fused.speedMbps += part.speedMbps;
    fused.dmaBuf = fused.dmaBuf && part.dmaBuf;
    if (fused.railId != part.railId) fused.railId = -1;
    fused.planeId = fused.planeId < 0 || part.planeId < 0 ? -1 : fused.planeId | 1 << part.planeId % 14;
  }

  const auto same = [&](const Device& other) { return other.name == fused.name; };
  for (size_t index = physical_; index < counted_; ++index) {
    if (same(*byIndex_[index])) return static_cast<int>(index);
  }
  const auto stored = std::find_if(storage_.begin(), storage_.end(), same);
  const Device* device = stored != storage_.end() ? &*stored : &storage_.emplace_back(std::move(fused));
  byIndex_.resize(std::max(byIndex_.size(), counted_ + 1));
  byIndex_[counted_] = device;
  return static_cast<int>(counted_++);
}

void Devices::uncountFused() {
  const std::lock_guard lock(mutex_);
  counted_ = physical_;
}

}  // namespace braid
