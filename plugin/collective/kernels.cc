#include "collective/kernels.h"

#include <algorithm>

#include "collective/kernel_source.h"

namespace braid::collective {

// All functions are looked up now. Loading one lazily may wait for the GPU, whose NCCL kernel may wait for this rank.
Kernels::Kernels(const Cuda& cuda) : cuda_(cuda), module_(nullptr, {&cuda}) {
  cu::Module module = nullptr;
  cuda.check(cuda.moduleLoad(&module, (kernelSource() + servantSource()).c_str()), "compile Braid's kernels");
  module_.reset(module);
  const auto find = [&](const char* name) {
    cu::Function function = nullptr;
    if (name != nullptr) cuda.check(cuda.moduleGetFunction(&function, module, name), "load Braid's kernels");
    return function;
  };
  copy_ = find(kCopyKernel);
  servant_ = find(kServantKernel);
  for (int number = 0; typeNumbered(number); ++number) sums_.push_back(find(sumKernelFor(static_cast<Type>(number))));
}

void Kernels::copy(std::span<const Piece> pieces, cu::Stream stream) const { launch(copy_, pieces, stream); }

void Kernels::sum(std::span<const Piece> pieces, Type type, cu::Stream stream) const {
  launch(sums_[static_cast<size_t>(type)], pieces, stream);
}

void Kernels::serve(Orders orders, cu::Stream stream) const {
  void* parameter = &orders;
  cuda_.check(cuda_.launch(servant_, 1, 1, 1, kServantThreads, 1, 1, 0, stream, &parameter, nullptr),
              "launch a kernel");
}

void Kernels::launch(cu::Function function, std::span<const Piece> pieces, cu::Stream stream) const {
  constexpr size_t kThreads = 256;
  constexpr size_t kBytesForBlock = 16 * kThreads;
  constexpr size_t kMostBlocks = 2048;  // enough to fill a GPU
  PieceTable table{};
  while (!pieces.empty()) {
    const std::span batch = pieces.first(std::min(pieces.size(), table.size()));
    pieces = pieces.subspan(batch.size());
    std::ranges::copy(batch, table.begin());
    const size_t largest = std::ranges::max(batch, {}, &Piece::bytes).bytes;
    const size_t columns = std::min(1 + (largest - 1) / kBytesForBlock, kMostBlocks / batch.size());
    void* parameter = &table;
    cuda_.check(cuda_.launch(function, columns, batch.size(), 1, kThreads, 1, 1, 0, stream, &parameter, nullptr),
                "launch a kernel");
  }
}

}  // namespace braid::collective
