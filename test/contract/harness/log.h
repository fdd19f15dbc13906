// What a host's plugin has said through NCCL's logger.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace braid::contract {

struct Bytes {
  uint64_t sent = 0;
  uint64_t received = 0;
};

using Words = std::vector<std::string>;

class Log {
 public:
  // One line for each message, after "WARN " or "INFO ".
  explicit Log(std::string text) : text_(std::move(text)) {}

  const std::string& text() const { return text_; }
  std::vector<std::string> linesWith(const Words& words) const;
  testing::AssertionResult says(const Words& words) const;
  testing::AssertionResult warns(Words words) const;
  testing::AssertionResult hasNoWarning() const;

  // These read the last line of byte counters; with none, nothing was carried.
  std::map<std::string, Bytes> bytesByRail() const;
  Bytes totalBytes() const;
  double shareSent(const std::string& rail) const;

 private:
  std::string text_;
};

}  // namespace braid::contract
