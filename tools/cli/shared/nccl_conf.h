// NCCL's files of variables. NCCL takes each line as it stands, so this does too.
#pragma once

#include <vector>

#include "common/environment.h"

namespace braid {

// Past this, a file is taken for something else, and left unread.
inline constexpr size_t kMostConfBytes = size_t{1} << 20;

struct ConfLine {
  // Whether it has what NCCL takes for part of the name or value, and its writer hardly did: a space, a quote,
  // `export` or a byte order mark.
  bool hasStrays() const;

  size_t number = 0;
  std::string name;
  std::string value;
};

std::vector<ConfLine> parseNcclConf(std::string_view content);

struct ConfFile {
  std::string path;
  std::vector<ConfLine> lines;
  bool tooLarge = false;
};

// NCCL_CONF_FILE or ~/.nccl.conf, and then /etc/nccl.conf. The first value of a name stands, after the environment's.
std::vector<ConfFile> readNcclConfs(const Environment& environment);

// The variables, with those that NCCL adds from its files.
Environment asNcclSees(const Environment& environment);

// Adds those to this process, as NCCL does before it loads a plugin, and returns the files.
std::vector<ConfFile> loadNcclConfs();

}  // namespace braid
