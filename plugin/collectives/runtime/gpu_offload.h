// The offload engine of one rank of a communicator, with its GPU. The GPU's context must be current in all calls.
#pragma once

#include "collectives/offload/plugin_network.h"
#include "collectives/offload/proxy_threads.h"
#include "collectives/runtime/bootstrap.h"
#include "collectives/runtime/comm_state.h"
#include "collectives/runtime/kernel_copy_engine.h"

namespace braid::collective {

// Null unless the program has loaded Braid's net plugin.
const ncclNet_v12_t* loadedNetPlugin();

class GpuOffload {
 public:
  struct Parts {
    CommState& commState;
    const Kernels& kernels;
    Bootstrap& bootstrap;
    std::function<bool()> isAborted;
  };

  // All ranks make theirs together, and all throw if one fails.
  GpuOffload(const Parts& parts, const ncclNet_v12_t& plugin, const offload::EngineLayout& layout, PlanePlace place);
  // Its calls must have ended.
  ~GpuOffload();
  GpuOffload(const GpuOffload&) = delete;
  GpuOffload& operator=(const GpuOffload&) = delete;

  bool hasFailed() const { return engine_->hasFailed(); }

  cu::Stream sideStream() const { return side_.get(); }
  void notePostponed(size_t receives) { engine_->notePostponed(receives); }
  void throwIfFailed();
  // One kernel, in which all its messages make progress together.
  void exchange(offload::OffloadCall call, cu::Stream stream);

  // As in braid/braid.h.
  int registerWindow(std::span<std::byte> memory);
  void deregisterWindow(int window);
  braidDevice* device();
  void put(int peer, int to, size_t toOffset, int from, size_t fromOffset, size_t bytes);
  void signal(int peer, int index, uint64_t value);
  void wait(int source, int index, uint64_t value);
  void quiet();

  // Abandons all work, and waits until no thread or NIC touches its memory.
  void stop();
  // The same, after a last chance for what has been sent.
  void stopAtExit();

 private:
  void allocate(const ncclNet_v12_t& plugin, PlanePlace place);
  void connect(std::span<const rma::GroupHandle> handles);
  void start();
  void passBarrier();
  // Lends `use` the memory as the NIC must be given it.
  void withRegion(std::span<std::byte> memory, bool onGpu, const auto& use) const;
  // Throws unless the engine works and the rank is one of its own. Returns the host's end of the FIFOs.
  braidDevice* ready(int peer);

  const Parts parts_;
  const Cuda& cuda_;
  const offload::EngineLayout layout_;
  const SteadyClock clock_{};
  OwnStream side_{cuda_};
  PinnedPages pinned_;
  std::unique_ptr<GpuBlock> gpuPlanes_;
  std::byte* planes_ = nullptr;
  std::unique_ptr<GpuBlock> device_;
  std::unique_ptr<offload::PluginNetwork> network_;
  rma::OwnOneSided group_;
  std::unique_ptr<KernelCopyEngine> copyEngine_;
  std::unique_ptr<offload::OffloadEngine> engine_;
  std::unique_ptr<offload::ProxyThreads> proxy_;
  uint64_t barriers_ = 0;
};

}  // namespace braid::collective
