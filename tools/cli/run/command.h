#pragma once

#include "cli/env/command.h"
#include "cli/run/run.h"
#include "cli/shared/installation.h"

namespace braid::cli {

class RunCommand : public Command {
 public:
  explicit RunCommand(CLI::App& braid)
      : Command(braid, "run", "Run a job on Braid, as in: braid run -- torchrun train.py") {
    addChoices(app_, choices_, "Run it without Braid, whatever the environment says");
    app_.footer("After the options come --, the command and its arguments. braid env shows what is set.");
  }

  // Keeps the command from CLI11, which would reinterpret words such as "[a,b]". Returns how many are left to parse.
  int takeCommand(int argc, char** argv) {
    const std::span<char* const> arguments(argv, argc);
    const size_t start = env::commandStart(arguments);
    command_ = arguments.subspan(start);
    if (!command_.empty() && std::string_view(command_[0]) == "--") command_ = command_.subspan(1);
    return static_cast<int>(start);
  }

  int run() const {
    if (command_.empty()) throw Error(Fault::kUsage, "run needs a command, as in: braid run -- torchrun train.py");
    if (choices_.stock) env::refuseBenchOfBraid(command_);
    env::EnvChanges changes = env::changesHere(choices_);
    if (!choices_.stock) env::carryInNcclVariables(Environment::ofProcess(), requirePlugin(), changes);
    return env::execute(command_, changes.variables);
  }

 private:
  std::span<char* const> command_;
  env::Choices choices_;
};

}  // namespace braid::cli
