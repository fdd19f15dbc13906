#pragma once

#include "cli/shared/command.h"
#include "cli/top/top.h"

namespace braid::cli {

class TopCommand : public Command {
 public:
  explicit TopCommand(CLI::App& braid)
      : Command(braid, "top", "Watch this host's running jobs: rails, peers, failovers, and who waits for whom") {
    auto* const interval = addSeconds("--interval", options_.interval, 0.2, 3600, "Between two frames (1)");
    addSeconds("--stall", options_.stall, 0.2, 86400, "A wait is shown once it is this long (2)");
    app_.add_flag("--once", options_.once, "Print one frame, and end");
    auto* const json = app_.add_flag("--json", options_.json, "Print each frame as a line of JSON");
    addNumber("--rows", options_.rows, 1, 1 << 30, "The most rows of a table, with --once or in a pipe (20)");
    const auto addPids = [this](const std::vector<std::string>& pids) {
      for (const std::string& pid : pids) options_.pids.push_back(parseNumber("--pid", pid, 1, 1 << 22));
    };
    auto* const pid = app_.add_option_function<std::vector<std::string>>("--pid", addPids, "Only these processes");
    pid->delimiter(',')->type_name("PID");
    auto* const metrics =
        app_.add_option("--prometheus", options_.metricsFile, "Write metrics here, and print nothing");
    metrics->type_name("FILE")->excludes(json);
    app_.add_option("--join", options_.snapshotFiles, "Show these hosts' JSON as one frame; - is standard input")
        ->type_name("FILE")
        ->excludes(interval, pid, metrics);
  }

  int run() const {
    if (app_.count("--prometheus") != 0 && options_.metricsFile.empty()) {
      throw Error(Fault::kUsage, "--prometheus is empty; name a file that ends in .prom");
    }
    top::run(options_);
    return 0;
  }

 private:
  top::TopOptions options_;
};

}  // namespace braid::cli
