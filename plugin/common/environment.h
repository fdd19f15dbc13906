#pragma once

#include <map>
#include <string>
#include <string_view>

#include "common/text.h"

namespace braid {

// A copy of the environment variables, so that tests can make up their own.
class Environment {
 public:
  using Variables = std::map<std::string, std::string, std::less<>>;

  // NCCL_BRAID_X is another name for BRAID_X, for launchers that pass on only NCCL's variables. The plain name wins.
  explicit Environment(Variables variables);

  static Environment ofProcess();

  // Empty if the variable is unset. Space around the value, such as the CR of a file saved on Windows, is dropped.
  std::string_view get(std::string_view name) const;

  const Variables& variables() const { return variables_; }

 private:
  Variables variables_;
};

}  // namespace braid
