#include "cli/tune/tune.h"

#include <cstdio>

#include "cli/measure/nccl.h"
#include "cli/measure/nccl_testbed.h"
#include "cli/shared/files.h"
#include "cli/shared/text.h"
#include "cli/tune/check.h"
#include "cli/tune/fit.h"
#include "cli/tune/gain.h"
#include "cli/tune/plot.h"
#include "cli/tune/survey.h"
#include "common/error.h"
#include "tuner/profile_file.h"

namespace braid::tune {
namespace {

using ranks::Clock;

constexpr int kFirstWithEnvPlugin = 22807;

// A check goes by all that a job would. A new profile goes by the partition size alone.
tuner::Tuning readTuning(const TuneOptions& options, const Environment& environment) {
  Environment::Variables variables = environment.variables();
  variables["BRAID_PROFILE"] = options.check;
  if (options.check.empty()) variables.erase("NCCL_TUNER_CONFIG_FILE");
  return tuner::Tuning::read(Environment(std::move(variables)));
}

class TuneSession {
 public:
  explicit TuneSession(const TuneOptions& options) : options_(options), tuning_(readTuning(options, environment_)) {
    if (options.check.empty()) profileFile_.emplace(options.output);
    if (!options.plot.empty()) plotFile_.emplace(options.plot);
    if (profileFile_ && plotFile_) gainFile_.emplace(gainPlotOf(options.plot));
  }

  void run(measure::TimingTestbed& testbed) const {
    for (const char* name : {"NCCL_ALGO", "NCCL_PROTO"}) {
      if (!environment_.get(name).empty()) progress_(text("{} is set, so only what it allows is measured", name));
    }
    if (profileFile_) return calibrate(testbed, *profileFile_);
    judge(testbed);
  }

 private:
  void calibrate(measure::TimingTestbed& testbed, const OutputFile& file) const {
    const bool allToAll = std::ranges::count(options_.ops, tuner::Op::kAllToAll) != 0;
    const measure::Variables variables =
        allToAll ? findVariables(testbed, environment_, options_, progress_) : measure::Variables();
    const int version = testbed.restart(variables);
    tuner::Profile profile = survey(testbed, tuning_.partitionSize, options_, progress_);
    profile.source = text("braid tune {}, with NCCL {} on {} ranks", BRAID_VERSION, measure::nameOfVersion(version),
                          testbed.ranks());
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
    if (version < kFirstWithEnvPlugin) {
      for (const auto& [name, value] : variables) std::printf("%s=%s\n", name.c_str(), value.c_str());
    } else if (!variables.empty()) {
      std::puts("NCCL_ENV_PLUGIN=braid");
    }
    std::fflush(stdout);
    showGain(testbed, std::move(profile));
  }

  void showGain(measure::TimingTestbed& testbed, tuner::Profile profile) const {
    tuner::Tuning tuning = tuning_;
    tuning.profile = std::move(profile);
    progress_("its gain over NCCL's own choices, measured afresh:");
    const std::vector<measure::SpeedComparison> gains = measureGain(testbed, tuning, options_);
    for (const measure::SpeedComparison& gain : gains) progress_(text("  {}: {}", nameOf(gain.op), describe(gain)));
    if (!gainFile_) return;
    gainFile_->write(measure::plotSpeedups("Speed with the profile, over that with NCCL's own choices", gains));
    progress_(text("plotted the gain in {}", gainFile_->path().string()));
  }

  void judge(measure::TimingTestbed& testbed) const {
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
  const Environment environment_ = Environment::ofProcess();
  const tuner::Tuning tuning_;
  std::optional<OutputFile> profileFile_;
  std::optional<OutputFile> plotFile_;
  std::optional<OutputFile> gainFile_;
  const ProgressLog progress_ = [start = Clock::now()](const std::string& line) {
    printError(text("[{:4.0f} s] {}", std::chrono::duration<double>(Clock::now() - start).count(), line));
  };
};

}  // namespace

std::string gainPlotOf(const std::string& plot) {
  return std::filesystem::path(plot).replace_extension().string() + "-gain.svg";
}

int run(const TuneOptions& options) {
  return measure::runJob("tune", options, [&]() -> measure::JobWork {
    return [session = TuneSession(options)](measure::NcclTestbed& testbed) {
      session.run(testbed);
      return 0;
    };
  });
}

}  // namespace braid::tune
