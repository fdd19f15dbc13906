// NCCL's RMA contract, through the shared library. The ranks are threads, and GPU memory is the fake driver's.
// ctest runs it on TCP and on the simulated verbs.
#include <dlfcn.h>
#include <fakecuda.h>
#include <gmock/gmock.h>
#include <nccl/rma.h>

#include <barrier>
#include <chrono>
#include <cstring>
#include <numeric>
#include <thread>

extern "C" int cuInit(unsigned flags);

namespace {

using namespace std::chrono_literals;

constexpr size_t kBlock = (1 << 20) + 24;
constexpr int kRanks = 3;
constexpr size_t kWindowBytes = 2 * kRanks * kBlock;

template <typename Table>
const Table& tableOf(int version) {
  void* const plugin = dlopen(PLUGIN_PATH, RTLD_NOW);
  return *static_cast<const Table*>(dlsym(plugin, ("ncclRmaPlugin_v" + std::to_string(version)).c_str()));
}

const ncclRma_v14_t& rma() { return tableOf<ncclRma_v14_t>(14); }

void require(ncclResult_t result) {
  if (result != ncclSuccess) throw std::runtime_error("the plugin returned " + std::to_string(result));
}

bool eventually(const auto& holds) {
  for (const auto end = std::chrono::steady_clock::now() + 30s; std::chrono::steady_clock::now() < end;) {
    if (holds()) return true;
    std::this_thread::yield();
  }
  return false;
}

// Host or GPU memory, zeroed.
class Window {
 public:
  Window(size_t bytes, bool onGpu) : host_(onGpu ? 0 : bytes / 8), bytes_(bytes), onGpu_(onGpu) {
    data_ = onGpu ? fakecuda::allocate(bytes) : reinterpret_cast<std::byte*>(host_.data());
  }
  ~Window() {
    if (onGpu_) fakecuda::release(data_);
  }
  Window(const Window&) = delete;
  Window& operator=(const Window&) = delete;

  ncclResult_t registerWith(void* group, uint64_t flags = 0) {
    return rma().regMrSym(group, data_, bytes_, onGpu_ ? NCCL_PTR_CUDA : NCCL_PTR_HOST, flags, &handle);
  }
  std::vector<std::byte> read(size_t offset, size_t size) const {
    std::vector<std::byte> bytes(size);
    onGpu_ ? fakecuda::read(data_ + offset, bytes) : void(std::copy_n(data_ + offset, size, bytes.data()));
    return bytes;
  }
  void write(size_t offset, std::span<const std::byte> bytes) {
    onGpu_ ? fakecuda::write(data_ + offset, bytes) : void(std::copy_n(bytes.data(), bytes.size(), data_ + offset));
  }
  uint64_t word(size_t index) {
    if (!onGpu_) return std::atomic_ref(host_[index]).load();
    uint64_t value = 0;
    std::memcpy(&value, read(8 * index, 8).data(), 8);
    return value;
  }

  void* handle = nullptr;

 private:
  std::vector<uint64_t> host_;
  std::byte* data_;
  size_t bytes_;
  bool onGpu_;
};

std::vector<std::byte> patternOf(int from, int to, size_t size) {
  std::vector<std::byte> bytes(size);
  for (size_t at = 0; at < size; ++at) bytes[at] = static_cast<std::byte>(1 + (from * 17 + to * 5 + size + at) % 251);
  return bytes;
}

struct Rank {
  void await(void* request) const {
    ASSERT_NE(request, nullptr);
    int done = 0;
    ASSERT_TRUE(eventually([&] { return require(rma().test(group, request, &done)), done != 0; }));
  }
  bool progressUntil(const auto& holds) const {
    return eventually([&] { return require(rma().rmaProgress(contexts)), holds(); });
  }
  void close() {
    if (group == nullptr) return;
    require(rma().destroyContext(contexts));
    require(rma().closeColl(std::exchange(group, nullptr)));
  }

  int rank = 0;
  void* group = nullptr;
  void* contexts = nullptr;
  std::barrier<>* barrier = nullptr;
};

void askForTable() {
  setenv("BRAID_ONE_SIDED", "on", 1);
  setenv("NCCL_SOCKET_IFNAME", "=lo", 1);
}

void onEachRank(int ranks, const std::function<void(Rank&)>& body) {
  askForTable();
  cuInit(0);
  std::vector<std::array<std::byte, NCCL_NET_HANDLE_MAXSIZE>> handles(ranks);
  std::vector<void*> pointers(ranks);
  std::vector<void*> contexts(ranks);
  std::vector<void*> listeners(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    require(rma().init(&contexts[rank], 1, nullptr));
    require(rma().listen(contexts[rank], 0, pointers[rank] = handles[rank].data(), &listeners[rank]));
  }
  std::barrier barrier(ranks);
  std::vector<std::jthread> threads;
  threads.reserve(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    threads.emplace_back([&, rank] {
      Rank own{.rank = rank, .barrier = &barrier};
      ncclRmaConfig_v14_t config{4, -1, 1};
      require(rma().connect(contexts[rank], pointers.data(), ranks, rank, listeners[rank], &own.group));
      require(rma().closeListen(listeners[rank]));
      require(rma().createContext(own.group, &config, &own.contexts));
      body(own);
      own.close();
      require(rma().finalize(contexts[rank]));
    });
  }
}

TEST(RmaTable, DeclinesUnlessItIsAskedFor) {
  unsetenv("BRAID_ONE_SIDED");
  void* context = &context;
  EXPECT_NE(rma().init(&context, 1, nullptr), ncclSuccess);
  EXPECT_EQ(context, nullptr);
}

TEST(RmaTable, HasDevicesOfTheProxysTypeUnderNamesOfTheirOwn) {
  askForTable();
  const auto check = [](const auto& table) {
    void* context = nullptr;
    int count = 0;
    ncclNetProperties_v12_t properties{};
    require(table.init(&context, 1, nullptr));
    require(table.devices(&count));
    require(table.getProperties(count - 1, &properties));
    EXPECT_EQ(properties.netDeviceType, NCCL_NET_DEVICE_GIN_PROXY);
    EXPECT_THAT(properties.name, testing::EndsWith("-rma"));
    EXPECT_TRUE(std::has_single_bit(static_cast<unsigned>(properties.maxRecvs)));
    require(table.finalize(context));
  };
  check(rma());
  check(tableOf<ncclRma_v15_t>(15));
  check(tableOf<ncclRma_v16_t>(16));
  check(tableOf<ncclRma_v17_t>(17));
}

TEST(RmaTable, AnAbortEndsAConnectThatWaits) {
  askForTable();
  const auto& table = tableOf<ncclRma_v17_t>(17);
  std::array<std::array<std::byte, NCCL_NET_HANDLE_MAXSIZE>, 2> handles{};
  std::array<void*, 2> pointers{handles[0].data(), handles[1].data()};
  std::array<void*, 2> listeners{};
  void* context = nullptr;
  void* group = nullptr;
  volatile uint32_t aborted = 1;
  require(table.init(&context, 1, nullptr));
  for (int rank = 0; rank < 2; ++rank) require(table.listen(context, 0, pointers[rank], &listeners[rank]));
  EXPECT_NE(table.connect(context, pointers.data(), 2, 0, listeners[0], &group, &aborted), ncclSuccess);
  for (void* listener : listeners) require(table.closeListen(listener));
  require(table.finalize(context));
}

class RmaWindows : public testing::TestWithParam<bool> {};

TEST_P(RmaWindows, PutsOfAnySizeAreThereWhenTheirSignalsAre) {
  const fakecuda::Counts before = fakecuda::counts();
  onEachRank(kRanks, [](Rank& own) {
    Window data(kWindowBytes, GetParam());
    Window signals(64, GetParam());
    require(data.registerWith(own.group));
    require(signals.registerWith(own.group, NCCL_NET_MR_FLAG_FORCE_SO | NCCL_NET_MR_FLAG_SIGNAL_NEVER_RESET));
    uint64_t expected = 0;
    for (const size_t size : std::vector<size_t>{0, 1, 3, 4, 8, 15, 17, 7168, 16'257, 65'536, 65'537, kBlock}) {
      std::vector<void*> requests(kRanks);
      const bool adds = size % 2 != 0;
      for (int peer = 0; peer < kRanks; ++peer) {
        data.write(peer * kBlock, patternOf(own.rank, peer, size));
        require(rma().iputSignal(own.contexts, peer, peer * kBlock, data.handle, size, (kRanks + own.rank) * kBlock,
                                 data.handle, peer, 0, signals.handle, 1 << 20,
                                 adds ? NCCL_NET_SIGNAL_OP_ADD : NCCL_NET_SIGNAL_OP_INC, true, &requests[peer]));
      }
      expected += kRanks * (adds ? 1 << 20 : 1);
      EXPECT_TRUE(own.progressUntil([&] { return signals.word(0) == expected; })) << size;
      for (int peer = 0; peer < kRanks; ++peer) {
        EXPECT_TRUE(data.read((kRanks + peer) * kBlock, size) == patternOf(peer, own.rank, size)) << size;
        own.await(requests[peer]);
      }
      own.barrier->arrive_and_wait();
    }
    for (void* window : {data.handle, signals.handle}) require(rma().deregMrSym(own.group, window));
  });
  EXPECT_EQ(fakecuda::counts().contextsAskedFor - before.contextsAskedFor, GetParam() ? 1U : 0U);
}

// The target makes no call meanwhile.
TEST_P(RmaWindows, AGetIsVisibleWhenItIsComplete) {
  onEachRank(2, [](Rank& own) {
    Window data(2 * kBlock, GetParam());
    data.write(0, patternOf(own.rank, 0, kBlock));
    require(data.registerWith(own.group));
    for (int peer = 0; peer < 2 && own.rank == 0; ++peer) {
      for (const size_t size : {size_t{8}, kBlock}) {
        void* request = nullptr;
        require(rma().iget(own.contexts, 0, 0, data.handle, size, kBlock, data.handle, peer, &request));
        own.await(request);
        EXPECT_TRUE(std::ranges::equal(data.read(kBlock, size),
                                       std::span<const std::byte>(patternOf(peer, 0, kBlock)).first(size)));
        require(rma().iflush(own.contexts, 0, data.handle, peer, &request));
        EXPECT_EQ(request, nullptr);
      }
    }
    own.barrier->arrive_and_wait();
    require(rma().deregMrSym(own.group, data.handle));
  });
}

TEST_P(RmaWindows, AFullQueueOfSignalsIsTakenAndAWordMayBeReset) {
  constexpr int kEach = 4 * 256;
  onEachRank(kRanks, [](Rank& own) {
    Window signals(64, GetParam());
    require(signals.registerWith(own.group));
    for (int round = 0; round < 2; ++round) {
      std::vector<void*> requests(kEach);
      for (void*& request : requests)
        require(rma().iputSignal(own.contexts, 0, 0, nullptr, 0, 0, nullptr, 0, 8, signals.handle, 0,
                                 NCCL_NET_SIGNAL_OP_INC, false, &request));
      for (void* request : requests) own.await(request);
      EXPECT_TRUE(own.rank != 0 || own.progressUntil([&] { return signals.word(1) == uint64_t{kRanks} * kEach; }));
      signals.write(8, std::array<std::byte, 8>{});
      own.barrier->arrive_and_wait();
    }
    require(rma().deregMrSym(own.group, signals.handle));
  });
}

TEST_P(RmaWindows, WhatIsPostedArrivesThoughItsRankClosesAtOnce) {
  onEachRank(2, [](Rank& own) {
    Window data(kBlock + 8, GetParam());
    require(data.registerWith(own.group));
    if (own.rank == 1) {
      data.write(8, patternOf(1, 0, kBlock));
      void* request = nullptr;
      require(rma().iputSignal(own.contexts, 0, 8, data.handle, kBlock, 8, data.handle, 0, 0, data.handle, 0,
                               NCCL_NET_SIGNAL_OP_INC, true, &request));
      return own.close();
    }
    EXPECT_TRUE(own.progressUntil([&] { return data.word(0) == 1; }));
    EXPECT_TRUE(data.read(8, kBlock) == patternOf(1, 0, kBlock));
    std::this_thread::sleep_for(1500ms);
    bool hasError = true;
    require(rma().queryLastError(own.contexts, &hasError));
    EXPECT_FALSE(hasError);
    own.close();
  });
}

INSTANTIATE_TEST_SUITE_P(, RmaWindows, testing::Bool(), [](const auto& onGpu) { return onGpu.param ? "gpu" : "host"; });

TEST(RmaTable, ABadPutFailsItsRequestAndIsReported) {
  onEachRank(1, [](Rank& own) {
    Window data(64, false);
    require(data.registerWith(own.group));
    void* request = nullptr;
    EXPECT_EQ(rma().iput(own.contexts, 0, 0, data.handle, 8, 0, data.handle, 1, &request), ncclInvalidUsage);
    require(rma().iput(own.contexts, 0, 0, data.handle, 8, 60, data.handle, 0, &request));
    int done = 0;
    EXPECT_TRUE(eventually([&] { return rma().test(own.group, request, &done) == ncclInvalidUsage; }));
    bool hasError = false;
    require(rma().queryLastError(own.contexts, &hasError));
    EXPECT_TRUE(hasError);
    own.close();
  });
}

TEST(RmaTable, AFullGpuRefusesTheWindowAndNoSignalFollowsAFailedCopy) {
  onEachRank(1, [](Rank& own) {
    Window data(8192, true);
    fakecuda::setFreeBytes(100 << 20);
    EXPECT_EQ(data.registerWith(own.group), ncclSystemError);
    fakecuda::reset();
    require(data.registerWith(own.group));
    fakecuda::failNextCopy(fakecuda::Failure::kFaulted);
    void* request = nullptr;
    require(rma().iputSignal(own.contexts, 0, 8, data.handle, 100, 4096, data.handle, 0, 0, data.handle, 0,
                             NCCL_NET_SIGNAL_OP_INC, true, &request));
    bool hasError = false;
    EXPECT_TRUE(own.progressUntil([&] { return require(rma().queryLastError(own.contexts, &hasError)), hasError; }));
    EXPECT_EQ(data.word(0), 0U);
    own.close();
  });
}

}  // namespace
