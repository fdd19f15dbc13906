// `braid trace`.
#pragma once

#include <string>
#include <vector>

namespace braid::trace {

struct TraceOptions {
  std::vector<std::string> paths;  // files and folders
  std::string output = "braid-trace.json";
  double from = 0;  // seconds since the earliest message
  double to = 1e9;
  int most = 200'000;  // sends and receives in the output
};

// False if a file had to be left out.
bool run(const TraceOptions& options);

}  // namespace braid::trace
