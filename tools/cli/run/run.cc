#include "cli/run/run.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "cli/shared/text.h"
#include "common/error.h"

namespace braid::env {
namespace {

constexpr int kCannotExecute = 126;
constexpr int kNoSuchCommand = 127;

}  // namespace

// No option of `braid run` takes a value.
size_t commandStart(std::span<char* const> arguments) {
  if (arguments.size() < 2 || std::string_view(arguments[1]) != "run") return arguments.size();
  size_t at = 2;
  while (at < arguments.size() && arguments[at][0] == '-' && std::string_view(arguments[at]) != "--") ++at;
  return at;
}

void refuseBenchOfBraid(std::span<char* const> command) {
  const auto isBench = [](std::string_view first, std::string_view second) {
    return first.substr(first.rfind('/') + 1) == "braid" && second == "bench";
  };
  const auto namesPlugin = [](std::string_view word) { return word.starts_with("--plugin"); };
  if (std::ranges::adjacent_find(command, isBench) == command.end() || std::ranges::any_of(command, namesPlugin))
    return;
  throw Error(Fault::kUsage,
              "braid bench runs no NCCL, so it would measure Braid even under --stock; compare them with braid check, "
              "or give braid bench another --plugin");
}

int execute(std::span<char* const> command, const std::vector<VariableChange>& changes) {
  applyToProcess(changes);
  std::vector<char*> words(command.begin(), command.end());
  words.push_back(nullptr);
  ::execvp(words[0], words.data());
  const int cause = errno;
  const bool missing = cause == ENOENT;
  printError(text("braid: cannot run '{}': {}; check {}", words[0], describeErrno(cause),
                  missing ? "its name and PATH" : "that it is a program, and its permissions"));
  return missing ? kNoSuchCommand : kCannotExecute;
}

}  // namespace braid::env
