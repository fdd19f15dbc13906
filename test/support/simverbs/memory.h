// Registered memory, and the only code that touches it.
#pragma once

#include <memory>
#include <span>
#include <unordered_map>

#include "config.h"

namespace braid::sim {

// Copies in address order, with whole aligned words, and unseen by ThreadSanitizer: as a NIC does.
void dmaCopy(std::byte* to, const std::byte* from, size_t size);

class Gpu;

// An address in registered memory.
struct Place {
  explicit operator bool() const { return bytes != nullptr; }
  Place operator+(size_t offset) const { return {bytes + offset, gpu}; }
  void read(std::byte* to, size_t size) const;
  void write(const std::byte* from, size_t size) const;

  std::byte* bytes = nullptr;
  Gpu* gpu = nullptr;  // null in host memory
};

struct Region : ibv_mr {
  uint64_t iova;
  unsigned access;
  Place start;
  size_t lockedBytes;
  Mapping dmaBuf;
};

// All regions of a process. No two keys are alike, so a key used on the wrong device or at the wrong end is caught.
class Memory {
 public:
  Memory(const Config& config, uint8_t keySalt) : config_(config), keySalt_(keySalt) {}

  Region& add(ibv_pd& pd, Place start, size_t length, uint64_t iova, unsigned access);
  Region& addDmaBuf(ibv_pd& pd, int fd, uint64_t offset, size_t length, uint64_t iova, unsigned access);
  void remove(Region& region);
  std::vector<Region*> regionsOf(const ibv_context& context) const;

  // Where a range is, or nowhere if the key, the domain, the bounds or the rights are wrong.
  Place local(const ibv_pd& pd, const ibv_sge& range, unsigned rights) const;
  Place remote(const ibv_pd& pd, uint32_t rkey, uint64_t address, uint32_t length, unsigned rights) const;

  bool allows(const ibv_pd& pd, std::span<const ibv_sge> list, unsigned rights) const;
  // Copy `size` bytes, from `offset` into a list that allows() has accepted.
  void gather(const ibv_pd& pd, std::span<const ibv_sge> list, size_t offset, std::byte* to, size_t size) const;
  void scatter(const ibv_pd& pd, std::span<const ibv_sge> list, size_t offset, const std::byte* from,
               size_t size) const;

 private:
  Region& insert(ibv_pd& pd, Place start, size_t length, uint64_t iova, unsigned access);
  template <typename Copy>
  void walk(const ibv_pd& pd, std::span<const ibv_sge> list, size_t offset, size_t size, Copy copy) const;

  const Config& config_;
  uint8_t keySalt_;
  uint32_t lastSerial_ = 0;
  uint64_t lockedBytes_ = 0;
  std::unordered_map<uint32_t, std::unique_ptr<Region>> regions_;  // by lkey
};

// Refuses memory that a kernel could not pin, such as a GPU's. Slow, and needs no lock.
void requirePinnable(const void* address, size_t length, unsigned access);

}  // namespace braid::sim
