#pragma once

#include "cli/measure/job.h"
#include "cli/shared/command.h"

namespace braid::cli {

// A subcommand that measures under real NCCL.
class JobCommand : public Command {
 protected:
  using Command::Command;
  ~JobCommand() = default;

  void addJobOptions(measure::JobOptions& options) {
    app_.option_defaults()->group("Measuring");
    addSize("-b,--minbytes", options.minBytes, "First size: the whole buffer, as in nccl-tests (1K)");
    addSize("-e,--maxbytes", options.maxBytes, "Last size (64M)");
    addNumber("-f,--stepfactor", options.factor, 2, 1 << 20,
              text("Factor from one size to the next ({})", options.factor));
    addNumber("--rounds", options.rounds, 1, 1000, "Samples of each time (5)");

    app_.option_defaults()->group("Job");
    app_.add_option("--nccl", options.nccl, "The NCCL that your jobs use (the loader's libnccl.so.2, or else pip's)")
        ->type_name("PATH");
    addRendezvous(options.rendezvous, options.job);
    addNumber("--timeout", timeoutSeconds_, 1, 1'000'000, "Fail when a step takes more seconds than this (120)");
  }

  void settle(measure::JobOptions& options) const {
    settleSizes(options.minBytes, options.maxBytes);
    options.timeout = std::chrono::seconds(timeoutSeconds_);
  }

 private:
  int timeoutSeconds_ = 120;
};

}  // namespace braid::cli
