#pragma once

#include <cstdio>

#include "cli/env/changes.h"
#include "cli/shared/command.h"

namespace braid::cli {

class EnvCommand : public Command {
 public:
  explicit EnvCommand(CLI::App& braid)
      : Command(braid, "env", "Print the variables that put a job on Braid, as in: eval \"$(braid env)\"") {
    CLI::Option* const format =
        app_.add_option("--format", format_, "sh (the default), mpirun (-x flags), file (NAME=VALUE lines) or json");
    format->type_name("FORMAT");
    app_.add_flag("--json", json_, "The same as --format json")->excludes(format);
    app_.add_flag("--stock", stock_, "Print what takes a job off Braid again");
    app_.add_flag("--collectives", collectives_, "Also let Braid choose the algorithm of ncclAlltoAll")
        ->excludes("--stock");
  }

  int run() const {
    const std::string output = env::formatChanges(
        json_ ? "json" : format_, env::changesHere(stock_, collectives_).variables, Environment::ofProcess());
    if (std::fputs(output.c_str(), stdout) < 0 || std::fflush(stdout) != 0) throwErrno("write the variables");
    return 0;
  }

 private:
  std::string format_ = "sh";
  bool json_ = false;
  bool stock_ = false;
  bool collectives_ = false;
};

}  // namespace braid::cli
