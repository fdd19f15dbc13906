#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <string>

#include "common/descriptor.h"
#include "net/telemetry/identity.h"

namespace braid::telemetry {

// Appends lines to a process's files of incidents, and keeps their folder within bounds. There is no file until the
// first line, and a thread only while lines wait. No caller waits for the disk, which may be as dead as the network.
class IncidentFile : public std::enable_shared_from_this<IncidentFile> {
 public:
  // Each file starts with `header`.
  IncidentFile(std::string folder, const Identity& self, std::string header)
      : folder_(std::move(folder)), self_(self), header_(std::move(header)) {}

  void append(const std::string& line);
  // Waits a moment for the lines so far, for an exit.
  void flush();
  // Why lines have been lost since the last call, or nothing.
  std::string takeError();

 private:
  void writeQueued();
  void write(std::string_view lines);
  Descriptor startFile();
  void prune(const std::string& keep) const;

  const std::string folder_;
  const Identity self_;
  const std::string header_;

  std::mutex mutex_;
  std::condition_variable idle_;
  std::string queued_;
  std::string error_;
  bool writing_ = false;

  // These are the writing thread's.
  std::string path_;
  std::string previous_;
  size_t bytes_ = 0;
  uint32_t files_ = 0;
  std::chrono::system_clock::time_point startedAt_;
};

}  // namespace braid::telemetry
