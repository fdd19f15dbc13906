// The one-way connections that the offload engine runs on. They bring the routes, the weights and the failover.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

namespace braid::offload {

struct BufferRange {
  std::byte* data = nullptr;
  size_t bytes = 0;
  bool onGpu = false;
  int dmaBuf = -1;  // a descriptor for it, if the NIC needs one
  uint64_t dmaBufOffset = 0;
};

// The calls of NCCL's net plugins. Errors are thrown, and null means "later".
class OffloadNetwork {
 public:
  using Handle = std::array<std::byte, 128>;

  struct Buffer {
    std::byte* data;
    size_t bytes;
    int tag;
    void* registration;
  };

  virtual ~OffloadNetwork() = default;

  virtual void* listen(int peer, Handle& handle) = 0;
  virtual void* connect(int peer, Handle& handle) = 0;
  // Closes the listener once it succeeds.
  virtual void* accept(void* listener) = 0;
  virtual void closeListener(void* listener) noexcept = 0;
  // Ends its requests and its registrations too.
  virtual void close(void* connection, bool sends) noexcept = 0;

  virtual void* registerMemory(void* connection, const BufferRange& region) = 0;
  virtual void deregisterMemory(void* connection, void* registration) noexcept = 0;

  // Messages of one tag match in order.
  virtual void* send(void* connection, const Buffer& message) = 0;
  virtual void* receive(void* connection, const Buffer& room) = 0;
  // Makes what has arrived in GPU memory visible to kernels. Here null means "done".
  virtual void* flush(void* connection, const Buffer& arrived) = 0;
  // The message's size, once it is done.
  virtual std::optional<size_t> test(void* request) = 0;
};

}  // namespace braid::offload
