#pragma once

#include "cli/check/check.h"
#include "cli/measure/job_command.h"

namespace braid::cli {

class CheckCommand : public JobCommand {
 public:
  explicit CheckCommand(CLI::App& braid)
      : JobCommand(braid, "check",
                   "Check Braid's values and time it beside stock NCCL, under a launcher, one rank a GPU") {
    app_.add_option("--plot", options_.plot, "Braid's speed over stock's, as SVG (braid-check.svg)")->type_name("FILE");
    addNumber("--failover", options_.failoverSeconds, 1, 86'400,
              "Also check values for up to so many seconds, while you take a port down and up");
    options_.factor = 4;
    addJobOptions(options_);
  }

  int run() {
    settle(options_);
    return check::run(options_);
  }

 private:
  check::CheckOptions options_;
};

}  // namespace braid::cli
