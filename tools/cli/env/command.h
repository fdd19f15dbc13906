#pragma once

#include <cstdio>

#include "cli/env/changes.h"
#include "cli/shared/command.h"

namespace braid::cli {

inline void addChoices(CLI::App& app, env::Choices& choices, const char* whatStockDoes) {
  app.add_flag("--stock", choices.stock, whatStockDoes);
  app.add_flag("--collectives", choices.collectives, "Also let Braid choose the algorithm of ncclAlltoAll")
      ->excludes("--stock");
  app.add_flag("--one-sided", choices.oneSided, "Also carry NCCL's puts and signals: GIN and host RMA")
      ->excludes("--stock");
}

class EnvCommand : public Command {
 public:
  explicit EnvCommand(CLI::App& braid)
      : Command(braid, "env", "Print the variables that put a job on Braid, as in: eval \"$(braid env)\"") {
    CLI::Option* const format =
        app_.add_option("--format", format_, "sh (the default), mpirun (-x flags), file (NAME=VALUE lines) or json");
    format->type_name("FORMAT");
    app_.add_flag("--json", json_, "The same as --format json")->excludes(format);
    addChoices(app_, choices_, "Print what takes a job off Braid again");
  }

  int run() const {
    const std::string output =
        env::formatChanges(json_ ? "json" : format_, env::changesHere(choices_).variables, Environment::ofProcess());
    if (std::fputs(output.c_str(), stdout) < 0 || std::fflush(stdout) != 0) throwErrno("write the variables");
    return 0;
  }

 private:
  std::string format_ = "sh";
  bool json_ = false;
  env::Choices choices_;
};

}  // namespace braid::cli
