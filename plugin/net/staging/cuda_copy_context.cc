#include "net/staging/cuda_copy_context.h"

#include <algorithm>
#include <deque>
#include <utility>
#include <vector>

#include "net/staging/upload.h"

namespace braid::gpu {
namespace {

// One CUstreamBatchMemOpParams that writes a value.
struct WriteValue {
  static constexpr int k32Bits = 2;
  static constexpr int k64Bits = 5;
  static constexpr size_t kMostInBatch = 255;

  int operation;
  cu::Address address;
  uint64_t value;
  std::array<uint64_t, 3> defaults{};  // among which is a memory barrier before the write
};
static_assert(sizeof(WriteValue) == 48);

// One CUDA_MEMCPY3D_BATCH_OP between two pointers, with its rows close together.
struct BatchedCopy {
  struct End {
    int isPointer = 1;
    const std::byte* start;
    std::array<uint64_t, 3> defaults{};
  };

  End from;
  End to;
  size_t width;
  size_t rows = 1;
  size_t layers = 1;
  int readsInStreamOrder = 1;
  unsigned flags = 0;
};
static_assert(sizeof(BatchedCopy) == 112);

// The streams and the pinned pages keep this alive.
struct Cuda {
  Cuda(const std::string& library, std::shared_ptr<PrivateContext> own)
      : driver(Driver::attach(library)), context(std::move(own)) {
    const LoadedDriver loaded(library);
    loaded.bind(writeValues, "cuStreamBatchMemOp_v2");
    loaded.bindIfThere(copyBatch, "cuMemcpy3DBatchAsync_v2");
    loaded.bind(hostRegister, "cuMemHostRegister_v2");
    loaded.bind(hostUnregister, "cuMemHostUnregister");
  }

  InContext enter() const { return {driver, context->get()}; }

  const Driver driver;
  const std::shared_ptr<PrivateContext> context;
  cu::Result (*writeValues)(cu::Stream, unsigned, WriteValue*, unsigned) = nullptr;
  cu::Result (*copyBatch)(size_t, BatchedCopy*, unsigned long long, cu::Stream) = nullptr;  // from CUDA 13
  cu::Result (*hostRegister)(void*, size_t, unsigned) = nullptr;
  cu::Result (*hostUnregister)(void*) = nullptr;
};

class CudaStream final : public CopyStream {
 public:
  explicit CudaStream(std::shared_ptr<const Cuda> cuda) : cuda_(std::move(cuda)), driver_(cuda_->driver) {
    run("create a CUDA stream", [&] { return driver_.streamCreate(&stream_, cu::kStreamNonBlocking); });
  }
  ~CudaStream() override {
    const InContext current = cuda_->enter();
    for (const cu::Event event : recorded_) driver_.eventDestroy(event);
    for (const cu::Event event : idle_) driver_.eventDestroy(event);
    driver_.streamDestroy(stream_);
  }
  CudaStream(const CudaStream&) = delete;
  CudaStream& operator=(const CudaStream&) = delete;

  void download(std::span<const Copy> copies) override {
    if (isBatched(copies)) {
      for (const Copy& one : copies) batch_.push_back({{.start = one.from}, {.start = one.to}, one.size});
      return runBatch("copy from the GPU");
    }
    for (const Copy& one : copies)
      run("copy from the GPU", [&] { return driver_.copyToHost(one.to, cu::addressOf(one.from), one.size, stream_); });
  }

  void upload(std::span<const Copy> copies) override {
    if (isBatched(copies)) {
      for (const Copy& one : copies) {
        forEachRectangle(one.size, [&](size_t offset, size_t width, size_t rows) {
          batch_.push_back({{.start = one.from + offset}, {.start = one.to + offset}, width, rows});
        });
      }
      return runBatch("copy to the GPU");
    }
    for (const Copy& one : copies)
      run("copy to the GPU", [&] { return uploadByCopyEngine(driver_, stream_, one.to, {one.from, one.size}); });
  }

  void store(std::span<const Store> stores) override {
    for (size_t done = 0; done < stores.size(); done += writes_.size()) {
      writes_.clear();
      for (const auto& [device, value, bytes] :
           stores.subspan(done, std::min(stores.size() - done, WriteValue::kMostInBatch)))
        writes_.push_back(
            {bytes == sizeof value ? WriteValue::k64Bits : WriteValue::k32Bits, cu::addressOf(device), value});
      run("write a signal on the GPU", [&] { return cuda_->writeValues(stream_, writes_.size(), writes_.data(), 0); });
    }
  }

  uint64_t mark() override {
    if (cu::Event made = nullptr; idle_.empty()) {
      run("create a CUDA event", [&] { return driver_.eventCreate(&made, cu::kEventWithoutTiming); });
      idle_.push_back(made);
    }
    run("record a CUDA event", [&] { return driver_.eventRecord(idle_.back(), stream_); });
    recorded_.push_back(idle_.back());
    idle_.pop_back();
    return reached_ + recorded_.size();
  }

  bool reached(uint64_t mark) override {
    for (cu::Result result{}; reached_ < mark; ++reached_) {
      run("finish a copy between the GPU and the host", [&] {
        result = driver_.eventQuery(recorded_.front());
        return result == cu::kNotReady ? cu::kSuccess : result;
      });
      if (result == cu::kNotReady) return false;
      idle_.push_back(recorded_.front());
      recorded_.pop_front();
    }
    return true;
  }

 private:
  bool isBatched(std::span<const Copy> copies) const { return copies.size() > 1 && cuda_->copyBatch != nullptr; }

  void runBatch(const char* action) {
    run(action, [&] { return cuda_->copyBatch(batch_.size(), batch_.data(), 0, stream_); });
    batch_.clear();
  }

  void run(const char* action, const auto& call) {
    const InContext current = cuda_->enter();
    if (failure_ == cu::kSuccess) failure_ = call();
    driver_.check(failure_, action);
  }

  const std::shared_ptr<const Cuda> cuda_;
  const Driver& driver_;
  cu::Result failure_ = cu::kSuccess;
  cu::Stream stream_ = nullptr;
  std::deque<cu::Event> recorded_;
  std::vector<cu::Event> idle_;
  uint64_t reached_ = 0;
  std::vector<BatchedCopy> batch_;
  std::vector<WriteValue> writes_;
};

class CudaCopyContext final : public CopyContext {
 public:
  explicit CudaCopyContext(std::shared_ptr<const Cuda> cuda) : cuda_(std::move(cuda)) {}

  std::unique_ptr<CopyStream> openStream() override { return std::make_unique<CudaStream>(cuda_); }

  std::shared_ptr<void> pin(std::span<std::byte> pages) override {
    const InContext current = cuda_->enter();
    cuda_->driver.check(cuda_->hostRegister(pages.data(), pages.size(), 0), "pin host memory for one-sided copies");
    return {pages.data(), [cuda = cuda_](void* start) {
              const InContext own = cuda->enter();
              cuda->hostUnregister(start);
            }};
  }

 private:
  const std::shared_ptr<const Cuda> cuda_;
};

}  // namespace

std::unique_ptr<CopyContext> makeCopyContext(const std::string& cudaLibrary, std::shared_ptr<PrivateContext> context) {
  return std::make_unique<CudaCopyContext>(std::make_shared<Cuda>(cudaLibrary, std::move(context)));
}

}  // namespace braid::gpu
