#pragma once

#include "cli/report/report.h"
#include "cli/shared/command.h"

namespace braid::cli {

class ReportCommand : public Command {
 public:
  explicit ReportCommand(CLI::App& braid)
      : Command(braid, "report", "Say why a job hung, failed or lost a link, from the records that it left") {
    app_.add_option("records", options_.paths, "Records of incidents, or their folders (~/.local/state/braid)")
        ->type_name("PATH");
    addNumber("--earlier", options_.earlier, 0, 1 << 20, "Go back so many jobs from the latest");
    addNumber("--lines", options_.lines, 0, 1 << 24, "The most lines of the timeline (40)");
  }

  int run() const { return report::run(options_) ? 0 : 1; }

 private:
  report::ReportOptions options_;
};

}  // namespace braid::cli
