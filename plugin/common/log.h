// The log: spdlog, writing to whatever sink the host program gave.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "common/clock.h"
#include "common/incident.h"
#include "common/text.h"

namespace braid {

enum class Severity {
  kInfo,
  kWarning,
  kAlert,  // a warning that shows even without NCCL_DEBUG
};

class Log {
 public:
  using Sink = std::function<void(Severity, const std::string& line)>;

  explicit Log(Sink sink, const char* prefix = "NET/Braid: ");
  ~Log();
  Log(const Log&) = delete;
  Log& operator=(const Log&) = delete;

  template <typename... Args>
  void info(fmt::format_string<Args...> pattern, Args&&... args) {
    write(Severity::kInfo, formatPacked(pattern, fmt::make_format_args(args...)));
  }

  template <typename... Args>
  void warn(fmt::format_string<Args...> pattern, Args&&... args) {
    write(Severity::kWarning, formatPacked(pattern, fmt::make_format_args(args...)));
  }

  // For what every connection to a peer would otherwise repeat.
  void writeOnce(Severity severity, const std::string& line);
  void warnOnce(const std::string& line) { writeOnce(Severity::kWarning, line); }

  // For what a failing network could repeat without end: a burst of lines, and then one a second.
  void warnSparingly(Time now, const std::string& line) { writeSparingly(Severity::kWarning, now, line); }

  // An alert, as sparing as that. The `record` gets every one. It is set before any thread reports.
  void report(Time now, const Incident& incident);
  std::function<void(const Incident&)> record;

 private:
  struct State;

  void writeSparingly(Severity severity, Time now, const std::string& line);
  void write(Severity severity, const std::string& line);

  std::unique_ptr<State> state_;
};

}  // namespace braid
