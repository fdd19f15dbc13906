// The CSV rules of NCCL's example tuner.
#pragma once

#include <span>
#include <vector>

#include "tuner/choice.h"

namespace braid::tuner {

// An unset condition matches anything.
struct Rule {
  bool operator==(const Rule&) const = default;

  Op op;
  uint64_t leastBytes;
  uint64_t mostBytes;  // inclusive
  Choice choice;
  std::optional<int> nodes;
  std::optional<int> ranks;
  std::optional<int> pipelined;
  std::optional<bool> registered;
  int line = 0;  // in its file
};

// Errors give the file's name, the line, the cause and the fix.
std::vector<Rule> loadRules(const std::string& path);
std::vector<Rule> parseRules(std::string_view content, std::string_view name);

// The same text for files that say the same.
std::string formatRules(std::span<const Rule> rules);

}  // namespace braid::tuner
