#pragma once

#include <memory>

#include "collectives/runtime/cuda.h"
#include "collectives/schedule/executor.h"

namespace braid::collective {

// The kernels of kernels/kernels.cu on one GPU, many pieces to a launch. Its context must be current in all calls.
class Kernels {
 public:
  // A GPU's communicators share them, since loading them may wait for all that the GPU is running.
  static std::shared_ptr<const Kernels> of(const Cuda& cuda, int gpu);
  explicit Kernels(const Cuda& cuda);

  // False for the 8-bit floats.
  static bool canSum(Type type);

  void copy(std::span<const MemoryPiece> pieces, cu::Stream stream) const;
  // The pieces must be aligned to their type.
  void sum(std::span<const MemoryPiece> pieces, Type type, cu::Stream stream) const;
  void serve(ServeArguments arguments, cu::Stream stream) const;

 private:
  struct Unload {
    const Cuda* cuda;
    void operator()(cu::Module module) const { cuda->moduleUnload(module); }
  };

  void launch(cu::Function function, std::span<const MemoryPiece> pieces, cu::Stream stream) const;

  const Cuda& cuda_;
  std::unique_ptr<cu::OpaqueModule, Unload> module_;
  cu::Function copy_ = nullptr;
  cu::Function serve_ = nullptr;
  std::vector<cu::Function> sums_;  // by type
};

}  // namespace braid::collective
