// What must change in a job's environment for NCCL to use Braid or to stop using it, and how `braid env` prints that.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "common/environment.h"

namespace braid::env {

struct VariableChange {
  std::string name;
  std::optional<std::string> value;  // none unsets it
};

struct EnvChanges {
  std::vector<VariableChange> variables;
  std::vector<std::string> notes;  // for the user, on what these override or cannot
};

EnvChanges towardsBraid(const Environment& environment, const std::filesystem::path& plugin);
// Adds the shim, which sends ncclAlltoAll through the collective library.
void preloadShim(const Environment& environment, const std::filesystem::path& shim, EnvChanges& changes);
// Makes them do without LD_LIBRARY_PATH and BRAID_*, which a launcher such as DeepSpeed's does not pass on.
void carryInNcclVariables(const Environment& environment, const std::filesystem::path& plugin, EnvChanges& changes);
EnvChanges towardsStock(const Environment& environment, const std::optional<std::filesystem::path>& plugin);

void applyToProcess(const std::vector<VariableChange>& changes);

// What `braid run` and `braid env` are asked for.
struct Choices {
  bool stock = false;
  bool collectives = false;
  bool oneSided = false;
};

// Those, for this process and this installation. The notes go to standard error.
EnvChanges changesHere(const Choices& choices);

// `format` is sh, mpirun, file or json. `environment` has the settings that mpirun must pass on too.
std::string formatChanges(std::string_view format, const std::vector<VariableChange>& changes,
                          const Environment& environment);

}  // namespace braid::env
