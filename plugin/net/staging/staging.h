// GPU memory for the routes that cannot touch it: TCP, and NICs that are far from the GPU.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

namespace braid::gpu {

class WindowCopier;

// Host memory that stands in for a range of GPU memory, byte for byte. It costs nothing until it is touched.
class BounceBuffer {
 public:
  using Hold = std::shared_ptr<void>;

  virtual ~BounceBuffer() = default;

  // Throws if no context could help its copies. It makes none.
  virtual void requireIsolable() const {}
  // While anyone holds the result, copies have a CUDA context of their own, which the program's work cannot hold up.
  // Making it may block, and so may letting go. Throws if the GPU cannot spare one with ease. If staging is
  // `essential`, it takes one that barely fits, and otherwise returns null.
  virtual Hold isolate(bool essential) = 0;
  // The pages go back to the kernel when the last holder lets go.
  virtual Hold holdPages() = 0;

  // The whole pages that it stands for, and its own.
  virtual std::span<std::byte> devicePages() const = 0;
  virtual std::span<std::byte> hostPages() const = 0;

  std::byte* of(const std::byte* device) const { return hostPages().data() + (device - devicePages().data()); }
};

// One connection's copies, which finish in the order of their tickets. Its calls come from one thread at a time, and
// none of them waits for the GPU.
class Copies {
 public:
  using Ticket = uint64_t;  // from 1

  // Also cancels.
  virtual ~Copies() = default;

  // From the GPU to the bounce buffer.
  virtual Ticket download(const BounceBuffer& bounce, const std::byte* device, size_t size) = 0;
  // From the bounce buffer to the GPU, where a kernel may be polling it. `device` starts a line of NCCL's LL protocols.
  virtual Ticket upload(const BounceBuffer& bounce, std::byte* device, size_t size) = 0;

  // Throws if a copy has failed, or has been stuck for too long.
  virtual bool finished(Ticket ticket) = 0;

  // Drops the copies that have not begun, and waits briefly for one that has. The bounce buffers may go after that.
  virtual void cancel() = 0;
  // A copy that has begun cannot be recalled. This waits for those that cancel() has left behind, so that none lands in
  // memory that the program has put to another use. They end soon after NCCL's kernel does.
  virtual void settle() const = 0;
};

// The process's means of copying. Any thread may call it.
class Staging {
 public:
  // Loads nothing and starts nothing until the first bounce buffer is asked for. A copy is stuck after `patience`.
  static std::unique_ptr<Staging> make(std::string cudaLibrary,
                                       std::chrono::nanoseconds patience = std::chrono::seconds(30));
  virtual ~Staging() = default;

  // For registration, since it prepares all that copies will need. The same pages share a bounce buffer while anyone
  // holds it. Throws, with the cause and the fix, if this memory cannot be staged.
  virtual std::shared_ptr<BounceBuffer> bounceBuffer(std::span<std::byte> device) = 0;

  // The one for this memory's GPU, which has a CUDA context of its own while anyone holds it. Throws, with the cause
  // and the fix, if there can be none or it cannot touch this memory.
  virtual std::shared_ptr<WindowCopier> windowCopier(const std::byte* device) = 0;

  // Cheap.
  virtual std::unique_ptr<Copies> openCopies() = 0;
};

}  // namespace braid::gpu
