#pragma once

#include <gmock/gmock.h>

#include "common/error.h"

namespace braid::collective {

// The text of the error that `action` throws, or "accepted".
inline std::string refusalOf(const auto& action) {
  try {
    action();
    return "accepted";
  } catch (const Error& error) {
    return error.what();
  }
}

inline std::string replaced(std::string content, std::string_view old, std::string_view fresh) {
  EXPECT_THAT(content, testing::HasSubstr(std::string(old)));
  return content.replace(content.find(old), old.size(), fresh);
}

}  // namespace braid::collective
