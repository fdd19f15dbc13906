// Owners of descriptors and mappings. A system call that fails throws.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <string>
#include <system_error>
#include <utility>

namespace braid::contract {

inline constexpr size_t kKiB = 1 << 10;
inline constexpr size_t kMiB = 1 << 20;

template <class Result>
Result checked(Result result, const std::string& action) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), "cannot " + action);
  return result;
}

class Descriptor {
 public:
  Descriptor(int result, const std::string& action) : fd_(checked(result, action)) {}
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  ~Descriptor() {
    if (fd_ >= 0) close(fd_);
  }

  int get() const { return fd_; }

 private:
  int fd_;
};

class Mapping {
 public:
  explicit Mapping(size_t size, int flags = MAP_PRIVATE | MAP_ANONYMOUS, int fd = -1)
      : data_(mmap(nullptr, size, PROT_READ | PROT_WRITE, flags, fd, 0)), size_(size) {
    checked(data_ == MAP_FAILED ? -1 : 0, "map " + std::to_string(size) + " bytes");
    if (size >= 64 * kMiB) madvise(data_, size, MADV_HUGEPAGE);  // or page faults take most of the test's time
  }
  Mapping(const Mapping&) = delete;
  ~Mapping() { munmap(data_, size_); }

  std::byte* data() const { return static_cast<std::byte*>(data_); }
  size_t size() const { return size_; }

  // Frees the pages and puts new ones at the same address, as an allocator may. With PROT_NONE, any touch is a crash.
  void replacePages(int protection = PROT_READ | PROT_WRITE) const {
    const void* same = mmap(data_, size_, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    checked(same == MAP_FAILED ? -1 : 0, "replace a mapping");
  }

 private:
  void* data_;
  size_t size_;
};

}  // namespace braid::contract
