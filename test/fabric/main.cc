// braid-fabric: runs Braid and stock NCCL on a simulated network. See docs/contributing/fabric.md.
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <cmath>
#include <filesystem>

#include "report.h"

namespace braid::fabric {
namespace {

// Durations are given in microseconds.
template <typename Target>
CLI::Option* addDuration(CLI::App& app, const std::string& flag, Target& target, const std::string& help) {
  const auto store = [&target](double microseconds) { target = Nanoseconds(std::llround(microseconds * 1e3)); };
  CLI::Option* option =
      app.add_option_function<double>(flag, store, help)->type_name("US")->check(CLI::Range(0.001, 1e9));
  if constexpr (std::is_same_v<Target, Nanoseconds>) option->default_str(std::to_string(target.count() / 1000));
  return option;
}

void addTrafficOptions(CLI::App& app, TrialOptions& trial) {
  app.option_defaults()->group("Traffic");
  app.add_option("--channels", trial.channels, "NCCL's channels")->check(CLI::IsMember({1, 2, 4, 8, 16, 32, 64}));
  app.add_option_function<size_t>(
         "--peer-bytes", [&trial](size_t bytes) { trial.peerBytes = bytes; },
         "Replaces a scenario's size, such as 1MiB")
      ->transform(CLI::AsSizeValue(false))
      ->check(CLI::Range(size_t{1} << 10, size_t{1} << 32));
  app.add_flag("--whole-slots", trial.wholeSlots, "Every receive offers 128 KiB, as in NCCL 2.29 and later");
  addDuration(app, "--poll", trial.pollPeriod, "How often a proxy polls; 2 unless the scenario says otherwise");
  addDuration(app, "--warm-up", trial.warmUp, "The warm-up's length, were it to run at the limit");
  addDuration(app, "--timed", trial.timed, "The same for the timed iterations");
}

void addHostOptions(CLI::App& app, TrialOptions& trial) {
  app.option_defaults()->group("Hosts");
  app.add_flag_callback(
      "--call-costs", [&trial] { trial.network.costs = sim::CallCosts::usual(); }, "Verbs calls take time");
  app.add_option("--pcie", trial.network.pcieBitsPerSecond, "The most that a NIC moves each way, in bit/s");
  app.add_option("--gpu-rate", trial.gpu.bytesPerSecond, "At which a channel's slots are filled or emptied, in B/s");
  addDuration(app, "--gpu-step", trial.gpu.stepLatency, "What each slot takes besides");
}

void addModelOptions(CLI::App& app, sim::NetworkOptions& network) {
  app.option_defaults()->group("Network");
  app.add_option("--rate", network.bitsPerSecond, "Of a link, in bit/s");
  addDuration(app, "--link-delay", network.linkDelay, "Of a link");
  app.add_option("--mtu", network.mtu, "Payload in a packet");
  app.add_option("--header-bytes", network.headerBytes, "All else that a packet takes on a link");
  app.add_option("--train", network.train, "Packets that travel as one: faster, and coarser");
  app.add_option("--buffer-bytes", network.bufferBytes, "Of a switch");
  app.add_flag("--pfc,!--no-pfc", network.pfc, "Pause, or drop");
  app.add_option("--pause-share", network.pauseShare, "Of the free buffer, that an ingress may hold");
  addDuration(app, "--loss-timeout", network.lossTimeout, "For a loss that no later packet reveals");
  app.add_option("--max-qp", network.maxQueuePairs, "For each NIC in a process");

  sim::RateControl& dcqcn = network.dcqcn;
  app.option_defaults()->group("DCQCN");
  app.add_flag("--ecn,!--no-ecn", dcqcn.enabled, "Mark packets, and cut rates");
  app.add_option("--kmin", dcqcn.markFromBytes, "The queue at which marking starts");
  app.add_option("--kmax", dcqcn.markAllBytes, "The queue at which all is marked");
  app.add_option("--pmax", dcqcn.markProbability, "The chance of a mark just below that");
  addDuration(app, "--cnp-gap", dcqcn.notificationGap, "Between notifications for one queue pair");
  addDuration(app, "--alpha-period", dcqcn.alphaPeriod, "Between decays of alpha");
  app.add_option("--gain", dcqcn.gain, "Of alpha");
  addDuration(app, "--increase-period", dcqcn.increasePeriod, "Between increases of the rate");
  app.add_option("--increase-bytes", dcqcn.increaseBytes, "The same, in bytes sent");
  app.add_option("--fast-recovery", dcqcn.fastRecoverySteps, "Increases before the target rises");
  app.add_option("--additive-step", dcqcn.additiveStep, "As a share of the line rate");
  app.add_option("--hyper-step", dcqcn.hyperStep, "As a share of the line rate");
  app.add_option("--least-rate", dcqcn.leastRate, "As a share of the line rate");
}

// A libnccl that comes with its own C++ library needs it, and by now the system's is loaded. So start again.
void preloadRuntimeOf(const std::string& library, char** arguments) {
  const std::string runtime = std::filesystem::absolute(library).replace_filename("libstdc++.so.6");
  const char* const preloaded = std::getenv("LD_PRELOAD");
  const std::string others = preloaded != nullptr ? preloaded : "";
  if (!std::filesystem::exists(runtime) || others.find("libstdc++") != std::string::npos) return;
  setenv("LD_PRELOAD", (others + " " + runtime).c_str(), 1);
  execv(std::filesystem::read_symlink("/proc/self/exe").c_str(), arguments);
}

int runAll(const Campaign& campaign, const std::vector<std::string>& names, bool json, bool relative) {
  bool failed = false;
  for (const auto& [name, scenario] : scenarios()) {
    if (!names.empty() && std::find(names.begin(), names.end(), name) == names.end()) continue;
    std::vector<std::vector<Outcome>> outcomes = runTrials(campaign, scenario);
    if (relative) outcomes = relativeToLastSide(outcomes);
    for (size_t side = 0; side < outcomes.size(); ++side) {
      std::fputs((json ? formatJson : formatTable)(name, campaign.sides[side], outcomes[side]).c_str(), stdout);
      for (const Outcome& outcome : outcomes[side]) failed |= !outcome.error.empty();
    }
    std::fflush(stdout);
  }
  return failed ? 1 : 0;
}

int run(int count, char** arguments) {
  Campaign campaign;
  std::vector<std::string> known;
  for (const auto& entry : scenarios()) known.push_back(entry.first);
  std::vector<std::string> names;
  std::vector<std::string> sides;
  bool json = false;
  bool relative = false;

  CLI::App app("Runs Braid and stock NCCL on a simulated leaf-spine network, in virtual time.");
  app.add_option("scenarios", names, "All, by default")->check(CLI::IsMember(known));
  app.add_option("--side", sides, "braid or stock, with its variables; repeat to compare")
      ->type_name("NAME[:VAR=VALUE,...]")
      ->allow_extra_args(false);
  app.option_defaults()->always_capture_default();
  app.add_option("--stock-nccl", campaign.stockLibrary, "An unstripped libnccl, 2.30 or later")
      ->check(CLI::ExistingFile);
  app.add_option("--seeds", campaign.seeds, "How many")->check(CLI::Range(1, 100'000));
  app.add_option("--first-seed", campaign.firstSeed, "The others follow it");
  app.add_option("--jobs", campaign.jobs, "Trials at once")->check(CLI::Range(1, 1024));
  app.add_flag("--verbose", campaign.trial.verbose, "Engine logs and each iteration's time, on stderr");
  app.add_flag("--json", json, "A line of JSON for each scenario and side");
  app.add_flag("--relative", relative,
               "Figures as shares of the last side's, in the seeds where it meets no congestion");
  addTrafficOptions(app, campaign.trial);
  addHostOptions(app, campaign.trial);
  addModelOptions(app, campaign.trial.network);
  CLI11_PARSE(app, count, arguments);

  if (sides.empty())
    sides = campaign.stockLibrary.empty() ? decltype(sides){"braid"} : decltype(sides){"braid", "stock"};
  for (const std::string& side : sides) {
    campaign.sides.push_back(SideChoice::parse(side));
    if (!campaign.sides.back().isStock) continue;
    if (campaign.stockLibrary.empty()) throw std::invalid_argument("a stock side needs --stock-nccl");
    preloadRuntimeOf(campaign.stockLibrary, arguments);
  }
  return runAll(campaign, names, json, relative);
}

}  // namespace
}  // namespace braid::fabric

int main(int count, char** arguments) {
  try {
    return braid::fabric::run(count, arguments);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "braid-fabric: %s\n", error.what());
    return 2;
  }
}
