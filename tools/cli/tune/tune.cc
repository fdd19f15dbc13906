#include "cli/tune/tune.h"

#include <cstdio>

#include "cli/ranks/rendezvous.h"
#include "cli/shared/files.h"
#include "cli/shared/text.h"
#include "cli/tune/check.h"
#include "cli/tune/fit.h"
#include "cli/tune/nccl.h"
#include "cli/tune/nccl_testbed.h"
#include "cli/tune/plot.h"
#include "cli/tune/rank.h"
#include "cli/tune/survey.h"
#include "common/error.h"
#include "tuner/profile_file.h"

namespace braid::tune {
namespace {

using ranks::Clock;

constexpr int kFirstWithEnvPlugin = 22807;

ranks::JobLaunch findLaunch(const TuneOptions& options, const Environment& environment) {
  const auto launch = ranks::detectLaunch({options.rendezvous, "tune " + options.job}, environment.variables());
  if (launch) return *launch;
  throw Error(Fault::kUsage,
              "braid tune needs at least two ranks, one for each GPU; start it with mpirun, srun or "
              "torchrun --no-python, as you would a job");
}

// A check goes by all that a job would. A new profile goes by the partition size alone.
tuner::Tuning readTuning(const TuneOptions& options, const Environment& environment) {
  Environment::Variables variables = environment.variables();
  variables["BRAID_PROFILE"] = options.check;
  if (options.check.empty()) variables.erase("NCCL_TUNER_CONFIG_FILE");
  return tuner::Tuning::read(Environment(std::move(variables)));
}

// Rank 0 serves too, from a process of its own.
Descriptor startOwnRank(Clock::duration timeout) {
  auto [ours, theirs] = ranks::socketPair();
  const pid_t child = ::fork();
  if (child < 0) throwErrno("start rank 0");
  if (child > 0) return std::move(ours);
  ours = Descriptor();
  std::_Exit(serve(std::move(theirs), timeout));
}

class TuneSession {
 public:
  TuneSession(const TuneOptions& options, const Environment& environment)
      : options_(options), environment_(environment), tuning_(readTuning(options, environment)) {
    if (options.check.empty()) profileFile_.emplace(options.output);
    if (!options.plot.empty()) plotFile_.emplace(options.plot);
  }

  void run(TimingTestbed& testbed) const {
    for (const char* name : {"NCCL_ALGO", "NCCL_PROTO"}) {
      if (!environment_.get(name).empty()) progress_(text("{} is set, so only what it allows is measured", name));
    }
    if (profileFile_) return calibrate(testbed, *profileFile_);
    judge(testbed);
  }

 private:
  void calibrate(TimingTestbed& testbed, const OutputFile& file) const {
    const bool allToAll = std::ranges::count(options_.ops, tuner::Op::kAllToAll) != 0;
    const Variables variables = allToAll ? findVariables(testbed, environment_, options_, progress_) : Variables();
    const int version = testbed.restart(variables);
    tuner::Profile profile = survey(testbed, tuning_.partitionSize, options_, progress_);
    profile.source =
        text("braid tune {}, with NCCL {} on {} ranks", BRAID_VERSION, nameOfVersion(version), testbed.ranks());
    profile.variables = variables;
    profile.curves = fitCurves(profile.tables);
    for (tuner::Table& table : profile.tables) {
      for (tuner::Point& point : table.points) point.us = rounded(point.us);
    }

    const std::string content = tuner::formatProfile(profile);
    try {
      file.write(content);
    } catch (const std::exception& error) {
      std::fputs(content.c_str(), stdout);
      throw Error(Fault::kSystem, "{}. The profile is on standard output instead", error.what());
    }
    plot(profile.tables, profile, Prediction::kCurve);
    progress_(text("wrote {}. Put it on every host, and set:", file.path().string()));
    std::printf("BRAID_PROFILE=%s\n", printable(std::filesystem::absolute(file.path()).string()).c_str());
    std::puts("NCCL_TUNER_PLUGIN=braid");
    if (version >= kFirstWithEnvPlugin) {
      if (!variables.empty()) std::puts("NCCL_ENV_PLUGIN=braid");
      return;
    }
    for (const auto& [name, value] : variables) std::printf("%s=%s\n", name.c_str(), value.c_str());
  }

  void judge(TimingTestbed& testbed) const {
    testbed.restart(tuning_.profile.variables);
    const ProfileCheck result = check(testbed, tuning_, options_, progress_);
    std::fputs((options_.json ? formatJson(result) : formatTable(result)).c_str(), stdout);
    plot(result.tables, tuning_.profile, Prediction::kModel);
  }

  void plot(std::span<const tuner::Table> tables, const tuner::Profile& profile, Prediction prediction) const {
    if (!plotFile_) return;
    plotFile_->write(plotTables(tables, profile, prediction));
    progress_(text("plotted measured against predicted in {}", plotFile_->path().string()));
  }

  const TuneOptions& options_;
  const Environment& environment_;
  const tuner::Tuning tuning_;
  std::optional<OutputFile> profileFile_;
  std::optional<OutputFile> plotFile_;
  const ProgressLog progress_ = [start = Clock::now()](const std::string& line) {
    printError(text("[{:4.0f} s] {}", std::chrono::duration<double>(Clock::now() - start).count(), line));
  };
};

}  // namespace

int run(const TuneOptions& options) {
  const Environment environment = Environment::ofProcess();
  const ranks::JobLaunch launch = findLaunch(options, environment);
  if (launch.rank != 0) return serve(ranks::joinRankZero(launch, options.timeout), options.timeout);

  ranks::raiseDescriptorLimit();
  const TuneSession session(options, environment);
  Descriptor own = startOwnRank(options.timeout);  // first, so that it inherits no other rank's socket
  std::vector<Descriptor> sockets = ranks::admitRanks(launch, options.timeout);
  sockets[0] = std::move(own);
  ranks::Coordinator coordinator(std::move(sockets), options.timeout);
  coordinator.awaitHellos();
  for (int rank = 0; rank < coordinator.size(); ++rank) {
    if (!coordinator.hasOtherVersion(rank)) continue;
    throw Error(Fault::kUsage, "{}: {}; install one version on all hosts", coordinator.nameOf(rank),
                coordinator.failureOf(rank).value_or(""));
  }
  NcclTestbed testbed(coordinator, options);
  try {
    session.run(testbed);
    std::fflush(stdout);
    testbed.finish();
    return 0;
  } catch (const std::exception& error) {
    // While the ranks are still held, since a launcher kills the job when the first of them fails.
    printErrors("braid tune", error.what());
    std::fflush(stdout);
    return 1;
  }
}

}  // namespace braid::tune
