// One rank of collective-job, with the few CUDA and NCCL calls that a user of braid/braid.h would make.
#pragma once

#include <dlfcn.h>

#include <array>
#include <climits>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <thread>
#include <vector>

#include "braid/braid.h"
#include "common/text.h"

namespace braid::job {

using Bytes = std::vector<uint8_t>;

constexpr int kUint8 = 1;
constexpr int kInProgress = 7;

inline void require(bool holds, const std::string& what) {
  if (!holds) throw std::runtime_error(what);
}

inline void succeed(braidResult_t result) { require(result == braidSuccess, braidGetLastError()); }

inline void expectRefusal(braidResult_t result, std::string_view words) {
  require(result != braidSuccess && std::strstr(braidGetLastError(), std::string(words).c_str()) != nullptr,
          text("no refusal with '{}', but: {}", words, braidGetLastError()));
}

inline Bytes noise(uint64_t seed, size_t size) {
  Bytes bytes(size);
  for (uint8_t& byte : bytes) byte = (seed = seed * 6364136223846793005 + 1442695040888963407) >> 56;
  return bytes;
}

inline std::string variable(const char* name) {
  const char* const value = std::getenv(name);
  return value != nullptr ? value : "";
}

// The first library that has a function provides it.
inline std::vector<void*> libraries;

inline void* functionNamed(const char* name) {
  for (void* library : libraries) {
    if (void* const function = ::dlsym(library, name)) return function;
  }
  return nullptr;
}

// The arguments must have exactly the types of the parameters.
template <typename... Arguments>
int attempt(const char* name, Arguments... arguments) {
  void* const function = functionNamed(name);
  require(function != nullptr, text("there is no {}", name));
  return reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
}

template <typename... Arguments>
int call(const char* name, Arguments... arguments) {
  const int result = attempt(name, arguments...);
  require(result == 0 || result == kInProgress, text("{} returned {}", name, result));
  return result;
}

inline bool isFake() { return !variable("JOB_FAKE").empty(); }
inline bool hasSimulatedNic() { return !isFake() && !variable("SIMVERBS_GPU").empty(); }

class JobRank {
 public:
  static constexpr size_t kGuardBytes = 64;

  JobRank(int number, int count, std::filesystem::path scratchFolder, size_t bufferBytes)
      : rank(number), ranks(count), folder(std::move(scratchFolder)) {
    void* context = nullptr;
    call("cuInit", 0U);
    call("cuDevicePrimaryCtxRetain", &context, 0);
    call("cuCtxPushCurrent_v2", context);
    call("cuStreamCreate", &stream, 1U);
    // The simulated NIC reaches other memory through the program's context, where a waiting kernel can hold it up.
    const char* const allocate = hasSimulatedNic() ? "ncclMemAlloc" : "cuMemAlloc_v2";
    for (uint8_t** buffer : {&input, &output}) call(allocate, buffer, bufferBytes + 2 * kGuardBytes);
  }

  void leave() const {
    for (uint8_t* buffer : {input, output}) call(hasSimulatedNic() ? "ncclMemFree" : "cuMemFree_v2", buffer);
    call("cuStreamDestroy_v2", stream);
  }

  struct Id {
    std::array<char, 128> bytes;
  };

  // The same on all ranks.
  Id newId() {
    Id id{};
    const std::filesystem::path file = folder / text("id-{}", joins_++);
    if (rank == 0) {
      call("ncclGetUniqueId", &id);
      std::ofstream(folder / "draft").write(id.bytes.data(), id.bytes.size());
      std::filesystem::rename(folder / "draft", file);
    }
    for (int tries = 0; !std::ifstream(file).read(id.bytes.data(), id.bytes.size()); ++tries) {
      require(tries < 6000, "rank 0 gave no id");
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    return id;
  }

  ncclComm* join(bool blocking = true) {
    // The ncclConfig_t of NCCL 2.14, which later ones still take.
    struct {
      size_t size = 24;
      unsigned magic = 0xcafebeef;
      unsigned version = 21400;
      int blocking = 0;
      int unset = INT_MIN;
    } config;
    ncclComm* comm = nullptr;
    const int result = call("ncclCommInitRankConfig", &comm, ranks, newId(), rank, blocking ? nullptr : &config);
    settle(comm, result);
    return comm;
  }

  static void settle(ncclComm* comm, int result) {
    while (result == kInProgress) call("ncclCommGetAsyncError", comm, &result);
    require(result == 0, text("NCCL failed with {}", result));
  }

  // Of the first `count` ranks; null on the others.
  ncclComm* split(ncclComm* parent, int count) const {
    ncclComm* child = nullptr;
    call("ncclCommSplit", parent, rank < count ? 0 : -1, rank, &child, nullptr);
    return child;
  }

  // A barrier that needs neither NCCL nor the GPU. Each name serves once.
  void meet(std::string_view name) const {
    std::ofstream(folder / text("id-{}-{}", name, rank)).put('\n');
    for (int peer = 0; peer < ranks; ++peer) {
      while (!std::filesystem::exists(folder / text("id-{}-{}", name, peer))) {
        std::this_thread::sleep_for(std::chrono::milliseconds(2));
      }
    }
  }

  void wait() const { call("cuStreamSynchronize", stream); }

  void put(uint8_t* to, const Bytes& bytes) const {
    if (!bytes.empty()) call("cuMemcpyHtoDAsync_v2", to, bytes.data(), bytes.size(), stream);
    wait();
  }

  Bytes get(const uint8_t* from, size_t size) const {
    Bytes bytes(size);
    wait();
    if (size > 0) call("cuMemcpyDtoHAsync_v2", bytes.data(), from, size, stream);
    wait();
    return bytes;
  }

  const int rank;
  const int ranks;
  const std::filesystem::path folder;
  CUstream_st* stream = nullptr;
  uint8_t* input = nullptr;
  uint8_t* output = nullptr;

 private:
  int joins_ = 0;
};

// `files` are COLLECTIVE:RANKS:PATH. Each returns a line of JSON for rank 0 to print.
std::string checkLibrary(JobRank& self, const std::vector<std::string>& files);
std::string checkShim(JobRank& self);
std::string meetOnly(JobRank& self, const std::vector<std::string>& files);
std::string checkOneSided(JobRank& self);
std::string waitInVain(JobRank& self);
std::string checkFailure(JobRank& self, const std::string& how, bool usesApi);
std::string checkSeveral(JobRank& self, const std::string& what);
std::string checkLostChild(JobRank& self, bool splits, bool aborts);
std::string checkScratch(JobRank& self);
std::string checkOneThread(JobRank& self);
std::string runRandomPrograms(JobRank& self, uint64_t firstSeed, uint64_t count, bool usesApi);
std::string timeAlgorithms(JobRank& self, size_t mostBytesEach);

inline constexpr size_t kCheckBufferBytes = 9 << 20;

}  // namespace braid::job
