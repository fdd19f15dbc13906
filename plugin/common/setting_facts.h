// What a user needs to know of each BRAID_* variable. It comes from the table that also reads them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace braid {

struct SettingFacts {
  std::string_view name;
  std::string allowed;
  std::string byDefault;     // empty: unset
  std::string_view meaning;  // Markdown, for docs/reference/settings.md
  bool forTuner;
};

std::vector<SettingFacts> describeSettings();

}  // namespace braid
