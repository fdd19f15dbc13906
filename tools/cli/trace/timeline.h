// The messages of all files on one clock, each with its other end. Pure.
#pragma once

#include <map>

#include "cli/trace/clocks.h"
#include "cli/trace/stages.h"
#include "cli/trace/trace_file.h"

namespace braid::trace {

class MergedTimeline {
 public:
  struct TracedMessage {
    size_t file;
    const telemetry::MessageRecord* record;
    const TracedMessage* partner = nullptr;
  };

  // What the processes of one running kernel share.
  struct HostClock {
    std::string host;
    int64_t shift;  // from its stamps to the wall clock, less a time that all share
    Correction correction;
  };

  // At least one.
  explicit MergedTimeline(std::vector<LoadedTrace> files);
  MergedTimeline(const MergedTimeline&) = delete;
  MergedTimeline& operator=(const MergedTimeline&) = delete;

  const std::vector<LoadedTrace>& files() const { return files_; }  // by rank
  const std::vector<TracedMessage>& messages() const { return messages_; }
  const std::vector<HostClock>& clocks() const { return clocks_; }

  // Nanoseconds since the earliest message began.
  int64_t timeOf(size_t file, telemetry::Stamp stamp) const;
  int64_t startOf(const TracedMessage& message) const;
  // An unfinished message lasts until its file's last write.
  int64_t endOf(const TracedMessage& message) const;

  std::string peerOf(const telemetry::MessageRecord& record) const;

 private:
  void findClocks();
  void match();
  void align();
  double readingOf(size_t file, telemetry::Stamp stamp) const;

  std::vector<LoadedTrace> files_;
  std::vector<TracedMessage> messages_;
  std::vector<HostClock> clocks_;
  std::vector<size_t> clockOfFile_;
  std::map<uint64_t, size_t> fileOfProcess_;
  double origin_ = 0;
};

}  // namespace braid::trace
