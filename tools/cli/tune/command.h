#pragma once

#include <filesystem>

#include "cli/measure/job_command.h"
#include "cli/tune/tune.h"

namespace braid::cli {

class TuneCommand : public JobCommand {
 public:
  explicit TuneCommand(CLI::App& braid)
      : JobCommand(braid, "tune", "Measure NCCL's algorithms under a launcher, one rank a GPU, and write a profile") {
    app_.option_defaults()->group("Result");
    auto* output = app_.add_option("-o,--output", options_.output, "The profile to write (braid-profile.toml)");
    output->type_name("FILE");
    auto* check = app_.add_option("--check", options_.check, "Write none, but judge this one against NCCL's choices");
    check->type_name("PROFILE")->excludes(output);
    app_.add_option("--plot", options_.plot, "Measured against predicted, as SVG (beside a new profile)")
        ->type_name("FILE");
    app_.add_flag("--json", options_.json, "Print the check as JSON")->needs(check);

    app_.option_defaults()->group("Measuring");
    app_.add_option("--op", ops_, "Collectives, such as allreduce,alltoall (all six)")
        ->delimiter(',')
        ->type_name("NAME");
    addJobOptions(options_);
  }

  int run() {
    settle(options_);
    if (app_.count("--check") != 0 && options_.check.empty()) {
      throw Error(Fault::kUsage, "--check is empty; give it a profile's path or name");
    }
    if (options_.check.empty() && app_.count("--plot") == 0) {
      options_.plot = std::filesystem::path(options_.output).replace_extension(".svg");
    }
    if (options_.plot == options_.output || tune::gainPlotOf(options_.plot) == options_.output)
      throw Error(Fault::kUsage, "the plot would replace the profile; change -o or --plot");
    if (!ops_.empty()) options_.ops.clear();
    for (const std::string& name : ops_) {
      const tuner::Op op = tuner::parseOp(name);
      if (std::ranges::count(options_.ops, op) == 0) options_.ops.push_back(op);
    }
    return tune::run(options_);
  }

 private:
  tune::TuneOptions options_;
  std::vector<std::string> ops_;
};

}  // namespace braid::cli
