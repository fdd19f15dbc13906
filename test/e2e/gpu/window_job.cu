// window-job PLUGIN: one rank puts to itself through the RMA table while a kernel spins on the signal. With one process
// and no MPS, that is what a host with a rank for each GPU sees. It reports the median time until the kernel has seen
// the signal and checked the bytes: alone, with kernels queued behind it, and when it fills the GPU too.
#include <cuda.h>
#include <dlfcn.h>
#include <nccl/rma.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t kWindowBytes = 2 << 20;
constexpr size_t kDataOffset = 4096;
constexpr size_t kTokenBytes = 7168;  // a multiple of this goes as so many puts
constexpr int kRepeats = 21;

struct Mailbox {
  uint64_t bytes;  // of the put under way
  uint64_t seen;
  uint64_t stale;
};

void require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "JobError: %s\n", what);
  std::_Exit(1);
}
#define CALL(call) require(static_cast<int>(call) == 0, #call)

__global__ void watch(volatile uint64_t* signal, const volatile uint8_t* data, volatile Mailbox* mailbox,
                      uint64_t first, uint64_t last) {
  const bool leads = blockIdx.x == 0 && threadIdx.x == 0;
  for (uint64_t round = first; leads && round <= last; ++round) {
    while (*signal < round) continue;
    const uint64_t bytes = mailbox->bytes;
    const auto expected = static_cast<uint8_t>(round);
    if (bytes != 0 && (data[0] != expected || data[bytes - 1] != expected)) mailbox->stale = round;
    mailbox->seen = round;
  }
  while (threadIdx.x == 0 && *signal < last) __nanosleep(100'000);
  __syncthreads();
}

__global__ void follow() {}

// As NCCL allocates.
std::byte* allocateWindow() {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, 0};
  const CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CUmemGenericAllocationHandle handle = 0;
  CUdeviceptr address = 0;
  CALL(cuMemCreate(&handle, kWindowBytes, &properties, 0));
  CALL(cuMemAddressReserve(&address, kWindowBytes, 0, 0, 0));
  CALL(cuMemMap(address, kWindowBytes, 0, handle, 0));
  CALL(cuMemSetAccess(address, kWindowBytes, &access, 1));
  CALL(cuMemsetD8(address, 0, kWindowBytes));
  return reinterpret_cast<std::byte*>(address);
}

class Job {
 public:
  explicit Job(const ncclRma_v14_t& table) : table_(table) {
    CALL(cudaMallocHost(&mailbox_, sizeof *mailbox_));
    mailbox_->seen = 0;
    mailbox_->stale = 0;
    CALL(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking));
    window_ = allocateWindow();
    follow<<<1, 1>>>();  // loading it later would wait for the kernel that spins
    CALL(cudaDeviceSynchronize());

    std::array<std::byte, NCCL_NET_HANDLE_MAXSIZE> handle{};
    void* handles = handle.data();
    void* context = nullptr;
    void* listener = nullptr;
    CALL(table.init(&context, 0, nullptr));
    CALL(table.listen(context, 0, handle.data(), &listener));
    CALL(table.connect(context, &handles, 1, 0, listener, &group_));
    CALL(table.closeListen(listener));
    ncclRmaConfig_v14_t config{1, -1, 1};
    CALL(table.createContext(group_, &config, &contexts_));
    CALL(table.regMrSym(group_, source_.data(), source_.size(), NCCL_PTR_HOST, 0, &from_));
    CALL(table.regMrSym(group_, window_, kWindowBytes, NCCL_PTR_CUDA, NCCL_NET_MR_FLAG_SIGNAL_NEVER_RESET, &to_));
  }

  double microseconds(size_t bytes, bool queued, bool fills) {
    int multiprocessors = 0;
    CALL(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, 0));
    mailbox_->bytes = bytes;
    watch<<<fills ? 2 * multiprocessors : 1, fills ? 1024 : 1, 0, stream_>>>(
        reinterpret_cast<uint64_t*>(window_), reinterpret_cast<uint8_t*>(window_ + kDataOffset), mailbox_, round_ + 1,
        round_ + kRepeats);
    for (int left = queued ? 2 : 0; left > 0; --left) follow<<<1, 1, 0, stream_>>>();
    std::array<double, kRepeats> times{};
    for (double& time : times) time = putAndWait(bytes);
    CALL(cudaStreamSynchronize(stream_));
    require(mailbox_->stale == 0, "a signal came before its data");
    std::sort(times.begin(), times.end());
    return times[kRepeats / 2];
  }

 private:
  double putAndWait(size_t bytes) {
    std::fill_n(source_.begin(), bytes, static_cast<uint8_t>(++round_));
    const Clock::time_point start = Clock::now();
    void* request = nullptr;
    size_t done = 0;
    for (; bytes % kTokenBytes == 0 && bytes - done > kTokenBytes; done += kTokenBytes)
      CALL(table_.iput(contexts_, 0, done, from_, kTokenBytes, kDataOffset + done, to_, 0, &request));
    CALL(table_.iputSignal(contexts_, 0, done, from_, bytes - done, kDataOffset + done, to_, 0, 0, to_, 0,
                           NCCL_NET_SIGNAL_OP_INC, true, &request));
    while (mailbox_->seen != round_) {
      CALL(table_.rmaProgress(contexts_));
      require(Clock::now() < start + std::chrono::seconds(5), "a signal is blocked");
    }
    const std::chrono::duration<double, std::micro> time = Clock::now() - start;
    for (int isDone = 0; isDone == 0;) {
      CALL(table_.rmaProgress(contexts_));
      CALL(table_.test(group_, request, &isDone));
    }
    return time.count();
  }

  const ncclRma_v14_t& table_;
  volatile Mailbox* mailbox_ = nullptr;
  cudaStream_t stream_ = nullptr;
  std::byte* window_ = nullptr;
  std::vector<uint8_t> source_ = std::vector<uint8_t>(kWindowBytes);
  void* group_ = nullptr;
  void* contexts_ = nullptr;
  void* from_ = nullptr;
  void* to_ = nullptr;
  uint64_t round_ = 0;
};

}  // namespace

int main(int argc, char** argv) {
  void* const plugin = argc == 2 ? dlopen(argv[1], RTLD_NOW) : nullptr;
  require(plugin != nullptr, "give the path of the net plugin");
  Job job(*static_cast<const ncclRma_v14_t*>(dlsym(plugin, "ncclRmaPlugin_v14")));
  std::string report;
  int load = 0;
  for (const char* name : {"alone", "queued", "full"}) {
    for (const size_t bytes : {0, 8, 7168, 64 * 7168, 1 << 20}) {
      report += (report.empty() ? "\"" : ", \"") + std::string(name) + "/" + std::to_string(bytes) +
                "\": " + std::to_string(job.microseconds(bytes, load >= 1, load == 2));
    }
    ++load;
  }
  std::printf("report: {%s}\n", report.c_str());
}
