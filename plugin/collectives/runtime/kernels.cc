#include "collectives/runtime/kernels.h"

#include <algorithm>
#include <array>
#include <map>
#include <mutex>

namespace braid::collective {
namespace {

constexpr const char* kPtx =
#include "kernels_ptx.inc"
    ;

// By type.
constexpr std::array<const char*, 12> kSumKernels{"sum_i8",  "sum_i8",  "sum_i32", "sum_i32",  "sum_i64", "sum_i64",
                                                  "sum_f16", "sum_f32", "sum_f64", "sum_bf16", nullptr,   nullptr};

}  // namespace

std::shared_ptr<const Kernels> Kernels::of(const Cuda& cuda, int gpu) {
  static auto* const kLoaded = new std::map<int, std::weak_ptr<const Kernels>>;
  static std::mutex mutex;
  std::unique_lock lock(mutex);
  if (auto known = (*kLoaded)[gpu].lock()) return known;
  lock.unlock();
  auto kernels = std::make_shared<const Kernels>(cuda);
  lock.lock();
  (*kLoaded)[gpu] = kernels;
  return kernels;
}

bool Kernels::canSum(Type type) { return kSumKernels[static_cast<size_t>(type)] != nullptr; }

// All functions are looked up now. Loading one lazily may wait for the GPU, whose NCCL kernel may wait for this rank.
Kernels::Kernels(const Cuda& cuda) : cuda_(cuda), module_(nullptr, {&cuda}) {
  cu::Module module = nullptr;
  cuda.check(cuda.moduleLoad(&module, kPtx), "compile Braid's kernels");
  module_.reset(module);
  const auto find = [&](const char* name) {
    cu::Function function = nullptr;
    if (name != nullptr) cuda.check(cuda.moduleGetFunction(&function, module, name), "load Braid's kernels");
    return function;
  };
  copy_ = find("copy");
  serve_ = find("serve");
  for (const char* name : kSumKernels) sums_.push_back(find(name));
}

void Kernels::copy(std::span<const MemoryPiece> pieces, cu::Stream stream) const { launch(copy_, pieces, stream); }

void Kernels::sum(std::span<const MemoryPiece> pieces, Type type, cu::Stream stream) const {
  launch(sums_[static_cast<size_t>(type)], pieces, stream);
}

void Kernels::serve(ServeArguments arguments, cu::Stream stream) const {
  void* parameter = &arguments;
  cuda_.check(cuda_.launch(serve_, 1, 1, 1, ServeArguments::kThreads, 1, 1, 0, stream, &parameter, nullptr),
              "launch a kernel");
}

void Kernels::launch(cu::Function function, std::span<const MemoryPiece> pieces, cu::Stream stream) const {
  constexpr size_t kThreads = 256;
  constexpr size_t kBytesForBlock = 16 * kThreads;
  constexpr size_t kMostBlocks = 2048;  // enough to fill a GPU
  PieceTable table{};
  while (!pieces.empty()) {
    const std::span batch = pieces.first(std::min(pieces.size(), PieceTable::kSize));
    pieces = pieces.subspan(batch.size());
    std::ranges::copy(batch, table.pieces);
    const size_t largest = std::ranges::max(batch, {}, &MemoryPiece::bytes).bytes;
    const size_t columns = std::min(1 + (largest - 1) / kBytesForBlock, kMostBlocks / batch.size());
    void* parameter = &table;
    cuda_.check(cuda_.launch(function, columns, batch.size(), 1, kThreads, 1, 1, 0, stream, &parameter, nullptr),
                "launch a kernel");
  }
}

}  // namespace braid::collective
