#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "common/error.h"
#include "common/log.h"

namespace braid::test {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

// The text of the Error that `body` throws.
template <typename Body>
std::string errorOf(Body body) {
  try {
    body();
  } catch (const Error& error) {
    return error.what();
  }
  return "(no error)";
}

struct KeptLog {
  std::vector<std::string> lines;
  Log log{[this](Severity, const std::string& line) { lines.push_back(line); }};
};

}  // namespace braid::test
