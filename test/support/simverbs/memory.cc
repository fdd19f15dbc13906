#include "memory.h"

#include <cinttypes>
#include <cstdio>

#include "gpu.h"

namespace braid::sim {
namespace {

// A region's rkey is its lkey with this bit set.
constexpr uint32_t kRemoteBit = 1;

size_t pageBytes() { return sysconf(_SC_PAGESIZE); }

void requireValidAccess(unsigned access) {
  constexpr unsigned kRemoteChanges = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
  constexpr unsigned kKnown =
      IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | kRemoteChanges | IBV_ACCESS_OPTIONAL_RANGE;
  require((access & ~kKnown) == 0, "these access flags are not simulated", EOPNOTSUPP);
  require((access & kRemoteChanges) == 0 || (access & IBV_ACCESS_LOCAL_WRITE) != 0,
          "remote write access needs IBV_ACCESS_LOCAL_WRITE too");
}

}  // namespace

void dmaCopy(std::byte* to, const std::byte* from, size_t size) {
  // Release stores keep their order, and no compiler turns them into a memcpy, which keeps none.
  const auto copy = [&]<typename Word>(Word word) {
    __builtin_memcpy(&word, from, sizeof word);
    __atomic_store_n(reinterpret_cast<Word*>(to), word, __ATOMIC_RELEASE);
    to += sizeof word;
    from += sizeof word;
    size -= sizeof word;
  };
  while (size != 0 && reinterpret_cast<uintptr_t>(to) % 8 != 0) {
    reinterpret_cast<uintptr_t>(to) % 4 == 0 && size >= 4 ? copy(uint32_t{}) : copy(uint8_t{});
  }
#pragma GCC unroll 8
  for (size_t words = size / 8; words != 0; --words) copy(uint64_t{});
  if (size >= 4) copy(uint32_t{});
  while (size != 0) copy(uint8_t{});
}

void Place::read(std::byte* to, size_t size) const {
  gpu != nullptr&& size != 0 ? gpu->read(to, bytes, size) : dmaCopy(to, bytes, size);
}

void Place::write(const std::byte* from, size_t size) const {
  gpu != nullptr&& size != 0 ? gpu->write(bytes, from, size) : dmaCopy(bytes, from, size);
}

void requirePinnable(const void* address, size_t length, unsigned access) {
  uintptr_t next = reinterpret_cast<uintptr_t>(address);
  const uintptr_t end = next + length;
  require(next < end, "a region needs a length, and must not wrap around");
  FILE* const maps = std::fopen("/proc/self/maps", "re");
  if (maps == nullptr) return;

  uintptr_t first = 0;
  uintptr_t last = 0;
  char mode[5] = {};
  while (next < end && std::fscanf(maps, "%" SCNxPTR "-%" SCNxPTR " %4s%*[^\n]", &first, &last, mode) == 3) {
    if (last <= next) continue;
    if (first > next || mode[0] != 'r' || (mode[1] != 'w' && (access & IBV_ACCESS_LOCAL_WRITE) != 0)) break;
    next = last;
  }
  std::fclose(maps);
  require(next >= end, "the range is not host memory with the rights asked for", EFAULT);
}

Region& Memory::add(ibv_pd& pd, Place start, size_t length, uint64_t iova, unsigned access) {
  Region& region = insert(pd, start, length, iova, access);
  region.addr = start.bytes;
  return region;
}

Region& Memory::addDmaBuf(ibv_pd& pd, int fd, uint64_t offset, size_t length, uint64_t iova, unsigned access) {
  struct stat status {};
  require(fstat(fd, &status) == 0, "the descriptor is not open", EBADF);
  const uint64_t size = status.st_size;
  require(length != 0 && offset <= size && length <= size - offset, "the range is empty or outside the buffer");

  const size_t lead = offset % pageBytes();
  Mapping mapping(fd, offset - lead, lead + length, PROT_READ | (access & IBV_ACCESS_LOCAL_WRITE ? PROT_WRITE : 0));
  Region& region = insert(pd, {mapping.as<std::byte>() + lead}, length, iova, access);
  region.addr = reinterpret_cast<void*>(offset);  // as rdma-core reports it
  region.dmaBuf = std::move(mapping);
  return region;
}

Region& Memory::insert(ibv_pd& pd, Place start, size_t length, uint64_t iova, unsigned access) {
  requireValidAccess(access);
  const size_t page = pageBytes();
  const size_t lead = reinterpret_cast<uintptr_t>(start.bytes) % page;
  require(iova % page == lead, "the iova and the memory must have the same offset in their pages");
  const size_t locked = (lead + length + page - 1) / page * page;
  require(locked <= config_.maxLockedBytes - lockedBytes_, "SIMVERBS_MAX_LOCKED_BYTES is reached", ENOMEM);

  uint32_t lkey = 0;
  while (lkey == 0 || regions_.contains(lkey)) lkey = ++lastSerial_ << 9 | keySalt_ << 1;
  const ibv_mr visible{pd.context, &pd, nullptr, length, lkey, lkey, lkey | kRemoteBit};
  lockedBytes_ += locked;
  return *(regions_[lkey] = std::make_unique<Region>(Region{visible, iova, access, start, locked, {}}));
}

void Memory::remove(Region& region) {
  lockedBytes_ -= region.lockedBytes;
  regions_.erase(uint32_t{region.handle});
}

std::vector<Region*> Memory::regionsOf(const ibv_context& context) const {
  std::vector<Region*> found;
  for (const auto& entry : regions_) {
    if (entry.second->context == &context) found.push_back(entry.second.get());
  }
  return found;
}

Place Memory::local(const ibv_pd& pd, const ibv_sge& range, unsigned rights) const {
  const auto entry = regions_.find(range.lkey);
  if (entry == regions_.end()) return {};
  const Region& region = *entry->second;
  const uint64_t offset = range.addr - region.iova;
  const bool inside = offset <= region.length && range.length <= region.length - offset;
  return inside && region.pd == &pd && (region.access & rights) == rights ? region.start + offset : Place{};
}

Place Memory::remote(const ibv_pd& pd, uint32_t rkey, uint64_t address, uint32_t length, unsigned rights) const {
  return local(pd, {address, length, rkey ^ kRemoteBit}, rights);
}

bool Memory::allows(const ibv_pd& pd, std::span<const ibv_sge> list, unsigned rights) const {
  for (const ibv_sge& range : list) {
    if (range.length != 0 && !local(pd, range, rights)) return false;
  }
  return true;
}

template <typename Copy>
void Memory::walk(const ibv_pd& pd, std::span<const ibv_sge> list, size_t offset, size_t size, Copy copy) const {
  size_t done = 0;
  for (const ibv_sge& range : list) {
    const size_t skipped = std::min<size_t>(offset, range.length);
    const size_t count = std::min(range.length - skipped, size - done);
    if (count != 0) copy(local(pd, range, 0) + skipped, done, count);
    offset -= skipped;
    done += count;
  }
}

void Memory::gather(const ibv_pd& pd, std::span<const ibv_sge> list, size_t offset, std::byte* to, size_t size) const {
  walk(pd, list, offset, size, [to](Place piece, size_t done, size_t count) { piece.read(to + done, count); });
}

void Memory::scatter(const ibv_pd& pd, std::span<const ibv_sge> list, size_t offset, const std::byte* from,
                     size_t size) const {
  walk(pd, list, offset, size, [from](Place piece, size_t done, size_t count) { piece.write(from + done, count); });
}

}  // namespace braid::sim
