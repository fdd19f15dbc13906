// `braid run`: becomes a command, so that its signals, streams and exit status are the command's own.
#pragma once

#include <span>

#include "cli/env/changes.h"

namespace braid::env {

// Where the command starts in the arguments of `braid run`, or their number if they are another subcommand's.
size_t commandStart(std::span<char* const> arguments);

// Returns only if the command cannot start, with the status that a shell gives for that.
int execute(std::span<char* const> command, const std::vector<VariableChange>& changes);

// For --stock. Throws if the command is, or launches, a `braid bench` that would load Braid all the same.
void refuseBenchOfBraid(std::span<char* const> command);

}  // namespace braid::env
