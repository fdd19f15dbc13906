#include "gpu.h"

#include <algorithm>
#include <cstdio>
#include <map>
#include <mutex>

#include "packet.h"

namespace braid::sim {
namespace {

// LL has a 4-byte flag after every 4 bytes of data, and LL128 an 8-byte flag after every 120.
constexpr size_t kLlWord = 4;
constexpr size_t kLlPair = 2 * kLlWord;
constexpr size_t kLine = 128;
constexpr size_t kLineData = 120;

const cuda::Driver& driver() {
  static const cuda::Driver loaded;
  return loaded;
}

std::string describe(cuda::Result result) {
  const char* name = nullptr;
  driver().errorName(result, &name);
  return name != nullptr ? name : "CUDA error " + std::to_string(result);
}

void requireSuccess(cuda::Result result) {
  if (result != cuda::kSuccess) throw Refusal(EFAULT, "cannot reach GPU memory: " + describe(result));
}

// Like a transfer to unmapped host memory, a failed copy ends the process, unless that is already ending.
void insist(cuda::Result result) {
  if (result == cuda::kSuccess || result == cuda::kDeinitialised) return;
  std::fprintf(stderr, "simverbs[%d]: a copy of GPU memory failed: %s\n", getpid(), describe(result).c_str());
  std::abort();
}

// The calling thread may be NCCL's proxy, which has a context of its own.
class Current {
 public:
  explicit Current(cuda::Context context) : pushed_(driver().push(context) == cuda::kSuccess) {}
  Current(const Current&) = delete;
  Current& operator=(const Current&) = delete;
  ~Current() {
    cuda::Context popped = nullptr;
    if (pushed_) driver().pop(&popped);
  }

 private:
  bool pushed_;
};

bool isOnDevice(cuda::Pointer pointer) {
  unsigned type = 0;
  return driver().attribute(&type, cuda::kMemoryTypeAttribute, pointer) == cuda::kSuccess &&
         type == cuda::kDeviceMemory;
}

// Memory from cuMemCreate has no context, so each device gets one for it. A real NIC does not wait for the program's
// CUDA calls, as copies in the program's context would. For one thread at a time.
cuda::Context contextOwning(cuda::Pointer pointer) {
  cuda::Context context = nullptr;
  if (driver().attribute(&context, cuda::kContextAttribute, pointer) == cuda::kSuccess && context != nullptr)
    return context;
  int ordinal = 0;
  requireSuccess(driver().attribute(&ordinal, cuda::kOrdinalAttribute, pointer));
  static std::map<int, cuda::Context> own;
  if (!own.contains(ordinal)) {
    requireSuccess(driver().createContext(&context, 0, ordinal));
    own[ordinal] = context;
    driver().pop(&context);  // creating it made it current
  }
  return own[ordinal];
}

// The flags of an LL message are all alike, and not 0. In LL128, the upper half of a flag is 0.
bool looksLikeLl(const std::byte* bytes, size_t size) {
  if (size % kLlPair != 0) return false;
  uint32_t first = 0;
  std::memcpy(&first, bytes + kLlWord, kLlWord);
  for (size_t at = kLlWord; at < size; at += kLlPair) {
    if (std::memcmp(bytes + at, &first, kLlWord) != 0) return false;
  }
  return first != 0;
}

}  // namespace

Gpu* Gpu::owning(const void* address, size_t length) {
  require(driver().isLoaded(), "SIMVERBS_GPU=1 needs libcuda.so.1", ENODEV);
  requireSuccess(driver().init(0));
  // A range that was rounded to pages may begin or end outside its allocation.
  const auto first = reinterpret_cast<cuda::Pointer>(address);
  const cuda::Pointer samples[] = {first, first + length / 2, first + length - 1};
  const cuda::Pointer* const inside = std::find_if(std::begin(samples), std::end(samples), isOnDevice);
  if (length == 0 || inside == std::end(samples)) return nullptr;

  static std::mutex mutex;
  static auto& gpus = *new std::map<cuda::Context, Gpu>;  // the NIC thread outlives static objects
  const std::lock_guard held(mutex);
  const auto context = contextOwning(*inside);
  return &gpus.try_emplace(context, context).first->second;
}

Gpu::Gpu(cuda::Context context) : context_(context) {
  const Current current(context_);
  void* bounce = nullptr;
  requireSuccess(driver().createStream(&stream_, cuda::kNonBlocking));
  requireSuccess(driver().allocateHost(&bounce, kMaxPacketBytes, 0));
  bounce_ = static_cast<std::byte*>(bounce);
}

void Gpu::read(std::byte* to, const std::byte* from, size_t size) {
  const Current current(context_);
  insist(driver().toHost(bounce_, reinterpret_cast<cuda::Pointer>(from), size, stream_));
  const cuda::Result result = driver().synchronise(stream_);
  insist(result);
  if (result == cuda::kSuccess) std::memcpy(to, bounce_, size);
}

// A copy promises no order of its stores, but a stream keeps the order of its copies.
void Gpu::write(std::byte* to, const std::byte* from, size_t size) {
  const Current current(context_);
  // At exit, the driver may have freed the buffer.
  if (driver().synchronise(stream_) == cuda::kDeinitialised) return;
  const auto start = reinterpret_cast<cuda::Pointer>(to);
  std::memcpy(bounce_, from, size);
  if (start % kLlPair == 0 && looksLikeLl(from, size)) {
    writeColumn(start, 0, kLlWord, kLlPair, size / kLlPair);
    writeColumn(start, kLlWord, kLlWord, kLlPair, size / kLlPair);
  } else {
    writeLines(start, size);
  }
  insist(driver().synchronise(stream_));
}

void Gpu::writeLines(cuda::Pointer to, size_t size) {
  for (size_t done = 0; done < size;) {
    const size_t column = (to + done) % kLine;
    const size_t lines = column == 0 ? (size - done) / kLine : 0;
    if (lines != 0) {
      writeColumn(to, done, kLineData, kLine, lines);
      writeColumn(to, done + kLineData, kLine - kLineData, kLine, lines);
      done += lines * kLine;
    } else {
      const size_t count = std::min((column < kLineData ? kLineData : kLine) - column, size - done);
      insist(driver().toDevice(to + done, bounce_ + done, count, stream_));
      done += count;
    }
  }
}

void Gpu::writeColumn(cuda::Pointer to, size_t offset, size_t width, size_t pitch, size_t rows) {
  const cuda::Copy2d copy{{.memoryType = cuda::kHostMemory, .host = bounce_ + offset, .pitch = pitch},
                          {.memoryType = cuda::kDeviceMemory, .device = to + offset, .pitch = pitch},
                          width,
                          rows};
  insist(driver().copy2d(&copy, stream_));
}

}  // namespace braid::sim
