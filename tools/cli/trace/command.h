#pragma once

#include "cli/shared/command.h"
#include "cli/trace/trace.h"

namespace braid::cli {

class TraceCommand : public Command {
 public:
  explicit TraceCommand(CLI::App& braid)
      : Command(braid, "trace", "Merge the ranks' traces into one for Perfetto, and say where the time went") {
    app_.add_option("traces", options_.paths, "The job's BRAID_TRACE_DIR, or files from it")
        ->type_name("PATH")
        ->required();
    app_.add_option("-o,--output", options_.output, "The merged trace (braid-trace.json)")->type_name("FILE");
    addSeconds("--from", options_.from, 0, 1e9, "Leave out what ends before this time, counted from the first message");
    addSeconds("--to", options_.to, 0, 1e9, "Leave out what starts after this time");
    addNumber("--most", options_.most, 1, 1 << 24, "Write only the last so many sends and receives (200000)");
  }

  int run() const {
    if (options_.from > options_.to) throw Error(Fault::kUsage, "--from is after --to; lower --from or raise --to");
    return trace::run(options_) ? 0 : 1;
  }

 private:
  trace::TraceOptions options_;
};

}  // namespace braid::cli
