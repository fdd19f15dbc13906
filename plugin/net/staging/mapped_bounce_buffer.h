#pragma once

#include "net/staging/copier.h"
#include "net/staging/staging.h"

namespace braid::gpu {

// A bounce buffer in an anonymous mapping of its own.
class MappedBounceBuffer final : public BounceBuffer {
 public:
  // The whole pages around `bytes`.
  static std::span<std::byte> pagesAround(std::span<std::byte> bytes);

  MappedBounceBuffer(std::span<std::byte> devicePages, Copier::Station& station);

  std::span<std::byte> devicePages() const override { return device_; }
  std::span<std::byte> hostPages() const override { return {host_.get(), device_.size()}; }
  void requireIsolable() const override { station_.requireIsolable(); }
  Hold isolate(bool essential) override { return station_.isolate(essential); }
  Hold holdPages() override;
  Copier::Station& station() const { return station_; }

 private:
  struct Unmap {
    void operator()(std::byte* pages) const;
    size_t size;
  };

  std::span<std::byte> device_;
  Copier::Station& station_;
  std::unique_ptr<std::byte, Unmap> host_;
  std::mutex mutex_;
  size_t holders_ = 0;
};

}  // namespace braid::gpu
