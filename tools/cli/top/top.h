// `braid top`.
#pragma once

#include <string>
#include <vector>

namespace braid::top {

struct TopOptions {
  double interval = 1;  // seconds
  double stall = 2;     // seconds
  bool once = false;
  bool json = false;
  int rows = 20;  // of each table, in plain frames
  std::vector<int> pids;
  std::string metricsFile;
  std::vector<std::string> snapshotFiles;  // to join, in place of this host
};

void run(const TopOptions& options);

}  // namespace braid::top
