#pragma once

#include <chrono>
#include <string>

#include "common/descriptor.h"
#include "net/telemetry/identity.h"

namespace braid::telemetry {

// Appends lines to a process's files of incidents, and keeps their folder within bounds. There is no file until the
// first line.
class IncidentFile {
 public:
  // Each file starts with `header`.
  IncidentFile(std::string folder, const Identity& self, std::string header)
      : folder_(std::move(folder)), self_(self), header_(std::move(header)) {}

  // It may block, and throws if the lines are lost.
  void append(std::string_view lines);

 private:
  Descriptor startFile();
  void prune() const;

  const std::string folder_;
  const Identity self_;
  const std::string header_;

  std::string path_;
  std::string previous_;
  size_t bytes_ = 0;
  bool torn_ = false;  // a write has failed, perhaps in the middle of a line
  uint32_t files_ = 0;
  std::chrono::system_clock::time_point startedAt_;
};

}  // namespace braid::telemetry
