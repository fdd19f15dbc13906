#include "common/environment.h"

#include <unistd.h>

namespace braid {

Environment::Environment(Variables variables) : variables_(std::move(variables)) {
  constexpr std::string_view kOtherName = "NCCL_BRAID_";
  for (auto at = variables_.lower_bound(kOtherName); at != variables_.end() && at->first.starts_with(kOtherName);) {
    variables_.emplace(at->first.substr(kOtherName.find("BRAID_")), at->second);
    at = variables_.erase(at);
  }
}

Environment Environment::ofProcess() {
  Variables variables;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view assignment(*entry);
    const size_t equals = assignment.find('=');
    if (equals == std::string_view::npos) continue;
    variables.emplace(assignment.substr(0, equals), assignment.substr(equals + 1));
  }
  return Environment(std::move(variables));
}

std::string_view Environment::get(std::string_view name) const {
  const auto found = variables_.find(name);
  return found == variables_.end() ? std::string_view() : trim(found->second);
}

}  // namespace braid
