#include "collectives/runtime/gpu_offload.h"

#include <unistd.h>

#include <algorithm>

#include "braid/device.h"
#include "collectives/runtime/library_log.h"
#include "common/descriptor.h"
#include "common/system.h"
#include "common/topology/pci.h"

namespace braid::collective {
namespace {

std::string pciPathOfGpu(const Cuda& cuda, int ordinal) {
  int gpu = 0;
  std::array<char, 32> address{};
  cuda.check(cuda.deviceGet(&gpu, ordinal), "find the GPU");
  cuda.check(cuda.pciAddressOf(address.data(), address.size(), gpu), "find the GPU");
  return resolvePath("/sys/bus/pci/devices/" + lowercase(address.data()));
}

bool isOnGpu(const Cuda& cuda, const std::byte* data) {
  constexpr int kMemoryType = 2;
  int type = 0;
  return cuda.pointerGetAttribute(&type, kMemoryType, cu::addressOf(data)) == cu::kSuccess && type == cu::kMemoryDevice;
}

// Engines that a program leaves running at its exit must stop before CUDA unmaps the memory that they poll.
class RunningEngines {
 public:
  static RunningEngines& get() {
    static auto* const kRunning =
        new RunningEngines;  // never destroyed, since other exit handlers may destroy an engine
    return *kRunning;
  }

  void add(GpuOffload* offload) {
    const std::lock_guard lock(mutex_);
    all_.push_back(offload);
  }
  void remove(GpuOffload* offload) {
    const std::lock_guard lock(mutex_);
    std::erase(all_, offload);
  }

 private:
  RunningEngines() {
    std::atexit([] { get().stopAll(); });
  }

  void stopAll() {
    if (::getpid() != owner_) return;  // a forked child has no workers
    const std::lock_guard lock(mutex_);
    std::ranges::for_each(all_, &GpuOffload::stopAtExit);
  }

  const pid_t owner_ = ::getpid();
  std::mutex mutex_;
  std::vector<GpuOffload*> all_;
};

void checkSignal(int index, uint64_t value) {
  if (trigger::isSignal(index, value)) return;
  throw Error(Fault::kUsage, "there is no signal {} with value {}; give an index below {} and a value below 2^63",
              index, value, trigger::kSignals);
}

}  // namespace

const ncclNet_v12_t* loadedNetPlugin() {
  for (void* const symbol : findLoadedSymbols("ncclNetPlugin_v12")) {
    const auto* const table = static_cast<const ncclNet_v12_t*>(symbol);
    if (table->name != nullptr && std::string_view(table->name) == "Braid") return table;
  }
  return nullptr;
}

GpuOffload::GpuOffload(const Parts& parts, const ncclNet_v12_t& plugin, const offload::EngineLayout& layout,
                       PlanePlace place)
    : parts_(parts), cuda_(parts.commState.cuda()), layout_(layout), pinned_(cuda_) {
  if (layout.ranks > trigger::kBadPeer) {
    throw Error(Fault::kUsage, "the offload engine takes at most {} ranks; split the communicator", trigger::kBadPeer);
  }
  parts_.bootstrap.agree([&] {
    allocate(plugin, place);
    return 0;
  });
  std::vector<rma::GroupHandle> handles(layout.ranks, group_->handle());
  parts_.bootstrap.exchange(std::as_writable_bytes(std::span(handles)));
  parts_.bootstrap.agree([&] {
    connect(handles);
    start();
    return 0;
  });
  RunningEngines::get().add(this);
  if (layout_.rank != 0) return;
  const size_t slotKib = layout_.slotBytes >> 10;
  libraryLog().info("offload engine on {} ranks: {} workers, {}", layout_.ranks, layout_.workers,
                    slotKib == 0 ? "for eager messages"
                                 : text("slots of {} KiB in {} memory", slotKib, gpuPlanes_ ? "GPU" : "pinned"));
}

GpuOffload::~GpuOffload() {
  RunningEngines::get().remove(this);
  proxy_->stop();
  engine_->abandon();  // which frees any kernel of the program's that still waits
}

void GpuOffload::stop() {
  engine_->abandon();
  proxy_->stop();
}

void GpuOffload::stopAtExit() {
  proxy_->stop(layout_.timeout);
  engine_->abandon();
}

void GpuOffload::allocate(const ncclNet_v12_t& plugin, PlanePlace place) {
  network_ = std::make_unique<offload::PluginNetwork>(driver::NetClient(plugin), layout_.rank);
  const std::string gpu = pciPathOfGpu(cuda_, parts_.commState.nccl().device());
  network_->keepNearest(gpu);
  group_ = network_->openGroup();
  const bool direct = std::ranges::all_of(network_->nics(), [&](const offload::PluginNetwork::Nic& nic) {
    return (nic.peerMemory || nic.dmaBuf) && !gpu.empty() && isNear(nic.pciPath, gpu);
  });
  const bool onGpu = place == PlanePlace::kAuto ? direct : place == PlanePlace::kGpu;
  if (onGpu) gpuPlanes_ = std::make_unique<GpuBlock>(cuda_, layout_.planeBytes());
  planes_ = onGpu ? gpuPlanes_->data() : pinned_.take(layout_.planeBytes());
  device_ = std::make_unique<GpuBlock>(cuda_, sizeof(braidDevice));
  copyEngine_ = std::make_unique<KernelCopyEngine>(cuda_, parts_.kernels, pinned_, layout_);
}

void GpuOffload::connect(std::span<const rma::GroupHandle> handles) {
  const Time deadline = clock_.now() + std::max<Duration>(layout_.timeout, std::chrono::minutes(1));
  for (int missing = 0; rma::check(group_->connect(handles, layout_.rank, missing)), missing >= 0;) {
    if (parts_.isAborted() || clock_.now() > deadline) {
      throw Error(Fault::kRemote, "rank {} has not connected to the offload engine; see its log", missing);
    }
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
}

// DMA-BUF is only for NICs that have no other way, since not all GPU memory can be exported.
void GpuOffload::withRegion(std::span<std::byte> memory, bool onGpu, const auto& use) const {
  rma::WindowMemory region{memory.data(), memory.size(), onGpu};
  Descriptor dmaBuf;
  if (onGpu && std::ranges::all_of(network_->nics(), [](const auto& nic) { return nic.dmaBuf && !nic.peerMemory; })) {
    const auto page = static_cast<size_t>(::sysconf(_SC_PAGESIZE));
    region.dmaBufOffset = cu::addressOf(memory.data()) % page;
    dmaBuf = Descriptor(cuda_.exportDmaBuf(cu::addressOf(memory.data()) - region.dmaBufOffset,
                                           (region.dmaBufOffset + memory.size() + page - 1) / page * page));
    region.dmaBuf = dmaBuf.get();
  }
  use(region);
}

void GpuOffload::start() {
  withRegion({planes_, layout_.planeBytes()}, gpuPlanes_ != nullptr, [&](const rma::WindowMemory& region) {
    engine_ =
        std::make_unique<offload::OffloadEngine>(layout_, clock_, *group_, *copyEngine_, libraryLog(),
                                                 offload::OffloadEngine::Memory{pinned_, copyEngine_->fault(), region});
  });
  const braidDevice device = engine_->forGpu();
  side_.upload(device_->data(), std::as_bytes(std::span(&device, 1)));
  const auto report = [this](const Error& error) {
    libraryLog().warn("the offload engine of rank {} has failed: {}", layout_.rank, error.what());
    parts_.commState.fail(error);
  };
  proxy_ = std::make_unique<offload::ProxyThreads>(*engine_, *network_, parts_.isAborted, report);
}

void GpuOffload::throwIfFailed() {
  if (parts_.isAborted()) engine_->abandon();
  engine_->throwIfFailed();
}

void GpuOffload::exchange(offload::OffloadCall call, cu::Stream stream) {
  copyEngine_->launch(std::move(call), engine_->slots(), stream, [&] { proxy_->wake(); });
}

int GpuOffload::registerWindow(std::span<std::byte> memory) {
  const bool onGpu = !memory.empty() && isOnGpu(cuda_, memory.data());
  uint32_t number = 0;
  const std::vector<RankAnswer> answers = parts_.bootstrap.agree([&] {
    engine_->throwIfFailed();
    if (memory.size() > trigger::kOffsets || (memory.data() == nullptr && !memory.empty())) {
      throw Error(Fault::kUsage, "a window is null or over {} GiB; give real memory, in parts",
                  trigger::kOffsets >> 30);
    }
    number = engine_->windows().vacancy();
    return memory.size();
  });
  std::vector<uint64_t> sizes;
  std::ranges::transform(answers, std::back_inserter(sizes), &RankAnswer::value);
  engine_->windows().nextId();
  try {
    parts_.bootstrap.agree([&] {
      withRegion(memory, onGpu,
                 [&](const rma::WindowMemory& region) { engine_->windows().add(number, region, sizes); });
      return 0;
    });
  } catch (...) {
    engine_->windows().withdraw(number);
    engine_->windows().release(number);
    throw;
  }
  proxy_->watch();
  return static_cast<int>(number);
}

void GpuOffload::deregisterWindow(int window) {
  engine_->windows().require(window);
  try {
    passBarrier();
    quiet();  // this rank's own puts may have been behind the others'
    engine_->windows().withdraw(window);
    quiet();  // which takes every worker past its last look at the window
  } catch (...) {
    stop();  // the caller may free the memory now
    throw;
  }
  engine_->windows().release(window);
}

// Its signals come after every put, so once it is over none is on its way to this rank.
void GpuOffload::passBarrier() {
  braidDevice* const host = ready(0);
  ++barriers_;
  for (int peer = 0; peer < layout_.ranks; ++peer) {
    trigger::send(host, trigger::Kind::kSignal, peer, offload::kBarrierWord, barriers_);
  }
  proxy_->wake();
  for (int peer = 0; peer < layout_.ranks; ++peer) {
    if (!trigger::await(host, peer, offload::kBarrierWord, barriers_)) engine_->throwIfFailed();
  }
}

braidDevice* GpuOffload::device() {
  proxy_->watch();
  return reinterpret_cast<braidDevice*>(device_->data());
}

braidDevice* GpuOffload::ready(int peer) {
  engine_->throwIfFailed();
  if (peer >= 0 && peer < layout_.ranks) return engine_->forHost();
  throw Error(Fault::kUsage, "there is no rank {}; give one from 0 to {}", peer, layout_.ranks - 1);
}

void GpuOffload::put(int peer, int to, size_t toOffset, int from, size_t fromOffset, size_t bytes) {
  braidDevice* const host = ready(peer);
  for (const int window : {to, from}) engine_->windows().require(window);
  engine_->windows().resolve({static_cast<uint32_t>(to), toOffset}, bytes, peer);
  engine_->windows().resolve({static_cast<uint32_t>(from), fromOffset}, bytes, layout_.rank);
  braid::put(host, peer, to, toOffset, from, fromOffset, bytes);
  proxy_->wake();
}

void GpuOffload::signal(int peer, int index, uint64_t value) {
  checkSignal(index, value);
  braid::signal(ready(peer), peer, index, value);
  proxy_->wake();
}

void GpuOffload::wait(int source, int index, uint64_t value) {
  checkSignal(index, value);
  proxy_->wake();
  if (!braid::wait(ready(source), source, index, value)) engine_->throwIfFailed();
}

void GpuOffload::quiet() {
  proxy_->wake();
  if (!braid::quiet(ready(0))) engine_->throwIfFailed();
}

}  // namespace braid::collective
