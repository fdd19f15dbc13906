// The cost of one decision, through the plugin's exported table, with a profile that knows every method.
#include <benchmark/benchmark.h>
#include <dlfcn.h>
#include <nccl/tuner.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "common/text.h"
#include "tuner/profile_file.h"

namespace braid::tuner {
namespace {

void ignore(ncclDebugLogLevel, unsigned long, const char*, int, const char*, ...) {}

// The plugin reads its profile once.
void* open(const ncclTuner_v6_t& plugin) {
  Profile profile{.partitionSize = 8};
  for (int i = 0; i < kMethods; ++i) {
    profile.curves.push_back(
        {.op = Op::kAllReduce, .method = Method::at(i), .launchUs = 1.0 + i * i, .gigabytesPerSecond = 1.0 + i});
  }
  const auto file = std::filesystem::temp_directory_path() / text("braid-decision-{}.toml", ::getpid());
  std::ofstream(file) << formatProfile(profile);
  ::setenv("BRAID_PROFILE", file.c_str(), 1);
  void* context = nullptr;
  ncclNvlDomainInfo_v6_t domains{16, 8, 8};
  plugin.init(&context, 0, 128, 16, ignore, &domains, nullptr);
  std::filesystem::remove(file);
  return context;
}

// The argument is how many methods NCCL offers. It has at most 9 for any one collective on today's GPUs.
void decide(benchmark::State& state) {
  void* const library = ::dlopen(PLUGIN_PATH, RTLD_NOW);
  const auto* plugin = static_cast<const ncclTuner_v6_t*>(::dlsym(library, "ncclTunerPlugin_v6"));
  void* const context = plugin != nullptr ? open(*plugin) : nullptr;
  if (context == nullptr) return state.SkipWithError("the tuner did not start");

  std::array<float, kMethods> offered;
  for (int i = 0; i < kMethods; ++i) offered[i] = i < state.range(0) ? 100.0F + static_cast<float>(i) : -1;
  uint64_t random = 1;
  double changed = 0;
  for ([[maybe_unused]] const auto iteration : state) {
    random = random * 6364136223846793005 + 1442695040888963407;
    std::array<float, kMethods> costs = offered;
    int channels = 0;
    plugin->getCollInfo(context, ncclFuncAllReduce, random >> (34 + (random >> 20) % 24), 1,
                        reinterpret_cast<float**>(costs.data()), kAlgorithms, kProtocols, 0, &channels);
    changed += costs != offered ? 1 : 0;
  }
  state.counters["changed"] = {changed, benchmark::Counter::kAvgIterations};
  plugin->finalize(context);
}

BENCHMARK(decide)->Arg(4)->Arg(9)->Arg(kMethods);

}  // namespace
}  // namespace braid::tuner
