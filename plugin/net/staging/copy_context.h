// A CUDA context that the program's work cannot hold up, as far as the WindowCopier needs it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

namespace braid::gpu {

// Its work happens in order. No call waits for the GPU, and after an error all throw.
class CopyStream {
 public:
  struct Copy {
    std::byte* to;
    const std::byte* from;
    size_t size;
  };

  // A word that is written whole, and after all that came before it.
  struct Store {
    std::byte* device;
    uint64_t value;
    size_t bytes = sizeof(uint64_t);  // or 4
  };

  virtual ~CopyStream() = default;

  // The copies of one call have no order.
  virtual void download(std::span<const Copy> copies) = 0;
  virtual void upload(std::span<const Copy> copies) = 0;
  virtual void store(std::span<const Store> stores) = 0;

  // Marks count from 1.
  virtual uint64_t mark() = 0;
  virtual bool reached(uint64_t mark) = 0;
};

class CopyContext {
 public:
  virtual ~CopyContext() = default;

  virtual std::unique_ptr<CopyStream> openStream() = 0;
  // Copies may use these pages while anyone holds the result.
  virtual std::shared_ptr<void> pin(std::span<std::byte> pages) = 0;
};

}  // namespace braid::gpu
