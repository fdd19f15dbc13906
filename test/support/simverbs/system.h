// What the simulator needs from the operating system: a clock, owned descriptors and mappings, and errors.
#pragma once

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <ctime>
#include <limits>
#include <stdexcept>
#include <string>
#include <utility>

namespace braid::sim {

// Nanoseconds on CLOCK_MONOTONIC, which all processes of a fabric share.
using Time = int64_t;
constexpr Time kMicrosecond = 1000;
constexpr Time kMillisecond = 1000 * kMicrosecond;
constexpr Time kSecond = 1000 * kMillisecond;
constexpr Time kNever = std::numeric_limits<Time>::max();

inline Time now() {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * kSecond + time.tv_nsec;
}

// A refused call. The verbs front end turns it into an errno value and a line on stderr.
class Refusal : public std::runtime_error {
 public:
  Refusal(int code, const std::string& why) : std::runtime_error(why), code_(code) {}
  int code() const { return code_; }

 private:
  int code_;
};

inline void require(bool holds, const char* why, int code = EINVAL) {
  if (!holds) throw Refusal(code, why);
}

[[noreturn]] inline void throwErrno(const std::string& what, int code = errno) {
  throw Refusal(code, what + ": " + std::strerror(code));
}

// Makes a private directory, and any missing ones above it.
inline void makeDirectory(const std::string& path) {
  for (size_t end = 0; end != std::string::npos;) {
    end = path.find('/', end + 1);
    const std::string prefix = path.substr(0, end);
    if (mkdir(prefix.c_str(), 0700) != 0 && errno != EEXIST) throwErrno("cannot make the directory " + prefix);
  }
}

class Descriptor {
 public:
  explicit Descriptor(int fd) : fd_(fd) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (fd_ >= 0) close(fd_);
  }
  int get() const { return fd_; }

 private:
  int fd_;
};

// A shared mapping of part of a file.
class Mapping {
 public:
  Mapping() = default;
  Mapping(int fd, size_t offset, size_t size, int protection = PROT_READ | PROT_WRITE)
      : data_(mmap(nullptr, size, protection, MAP_SHARED, fd, static_cast<off_t>(offset))), size_(size) {
    if (data_ == MAP_FAILED) throwErrno("mmap");
  }
  Mapping(Mapping&& other) noexcept : data_(std::exchange(other.data_, nullptr)), size_(other.size_) {}
  Mapping& operator=(Mapping&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~Mapping() {
    if (data_ != nullptr) munmap(data_, size_);
  }

  template <typename T>
  T* as() const {
    return static_cast<T*>(data_);
  }

 private:
  void* data_ = nullptr;
  size_t size_ = 0;
};

}  // namespace braid::sim
