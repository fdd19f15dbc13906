// The files of incidents. Each line is a JSON object: first a header, and then events. docs/reference/watching.md has
// the fields.
#pragma once

#include <chrono>
#include <string>

#include "common/environment.h"

namespace braid::telemetry {

inline constexpr const char* kIncidentFormat = "braid-incidents";
inline constexpr int kIncidentVersion = 1;
inline constexpr const char* kIncidentSuffix = ".incidents";

// A process starts another file at this size, and keeps only the one before.
inline constexpr size_t kIncidentFileBytes = 128 << 10;
// One that starts a file deletes those of this user that are older, and all but so many of its own host's.
inline constexpr std::chrono::days kIncidentsKeptFor{14};
inline constexpr size_t kIncidentFilesOfHost = 256;

// Empty if there is to be no record. `setting` is BRAID_INCIDENT_DIR.
inline std::string incidentFolder(std::string_view setting, const Environment& environment) {
  if (!setting.empty()) return setting == "off" ? "" : std::string(setting);
  if (const std::string_view state = environment.get("XDG_STATE_HOME"); state.starts_with('/'))
    return std::string(state) + "/braid";
  const std::string_view home = environment.get("HOME");
  return home.empty() ? "" : std::string(home) + "/.local/state/braid";
}

}  // namespace braid::telemetry
