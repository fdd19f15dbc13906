// What must change in a job's environment for NCCL to use Braid, or to stop using it.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "common/environment.h"

namespace braid::env {

struct Change {
  std::string name;
  std::optional<std::string> value;  // none unsets it
};

struct Changes {
  std::vector<Change> variables;
  std::vector<std::string> notes;  // for the user, on what these override or cannot
};

Changes towardsBraid(const Environment& environment, const std::filesystem::path& plugin);
// Adds the shim, which sends ncclAlltoAll through the collective library.
void preloadShim(const Environment& environment, const std::filesystem::path& shim, Changes& changes);
Changes towardsStock(const Environment& environment, const std::optional<std::filesystem::path>& plugin);

// Those, for this process and this installation. The notes go to standard error.
Changes changesHere(bool stock, bool collectives);

}  // namespace braid::env
