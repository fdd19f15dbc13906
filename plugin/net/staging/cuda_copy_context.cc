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

// CUmemcpyAttributes
struct CopyAttributes {
  int readsInStreamOrder = 1;
  std::array<int, 5> defaults{};
};

// The streams and the pinned pages keep this alive.
struct Cuda {
  Cuda(const std::string& library, std::shared_ptr<PrivateContext> own)
      : driver(Driver::attach(library)), context(std::move(own)) {
    const LoadedDriver loaded(library);
    loaded.bind(writeValues, "cuStreamBatchMemOp_v2");
    loaded.bindIfThere(copyBatch, "cuMemcpyBatchAsync_v2");
    loaded.bind(hostRegister, "cuMemHostRegister_v2");
    loaded.bind(hostUnregister, "cuMemHostUnregister");
  }

  InContext enter() const { return {driver, context->get()}; }

  const Driver driver;
  const std::shared_ptr<PrivateContext> context;
  cu::Result (*writeValues)(cu::Stream, unsigned, WriteValue*, unsigned) = nullptr;
  // From CUDA 13.
  cu::Result (*copyBatch)(std::byte**, const std::byte**, size_t*, size_t, CopyAttributes*, size_t*, size_t,
                          cu::Stream) = nullptr;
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
    for (const Copy& one : copies) {
      if (copies.size() > 1 && addToBatch(one)) continue;
      run("copy from the GPU", [&] { return driver_.copyToHost(one.to, cu::addressOf(one.from), one.size, stream_); });
    }
    runBatch("copy from the GPU");
  }

  // A batch has no copies of two rows.
  void upload(std::span<const Copy> copies) override {
    for (const Copy& one : copies) {
      if (copies.size() > 1 && one.size > kLargestSmallUpload && addToBatch(one)) continue;
      run("copy to the GPU", [&] { return uploadByCopyEngine(driver_, stream_, one.to, {one.from, one.size}); });
    }
    runBatch("copy to the GPU");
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
  bool addToBatch(const Copy& copy) {
    if (cuda_->copyBatch == nullptr) return false;
    targets_.push_back(copy.to);
    sources_.push_back(copy.from);
    sizes_.push_back(copy.size);
    return true;
  }

  void runBatch(const char* action) {
    if (sizes_.empty()) return;
    CopyAttributes ofAll;
    size_t first = 0;
    run(action, [&] {
      return cuda_->copyBatch(targets_.data(), sources_.data(), sizes_.data(), sizes_.size(), &ofAll, &first, 1,
                              stream_);
    });
    targets_.clear();
    sources_.clear();
    sizes_.clear();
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
  std::vector<std::byte*> targets_;
  std::vector<const std::byte*> sources_;
  std::vector<size_t> sizes_;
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
