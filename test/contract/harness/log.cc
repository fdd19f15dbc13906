#include "harness/log.h"

#include <algorithm>
#include <sstream>

namespace braid::contract {

std::vector<std::string> Log::linesWith(const Words& words) const {
  std::vector<std::string> found;
  std::istringstream lines(text_);
  for (std::string line; std::getline(lines, line);) {
    const auto inLine = [&](const std::string& word) { return line.find(word) != std::string::npos; };
    if (std::all_of(words.begin(), words.end(), inLine)) found.push_back(line);
  }
  return found;
}

testing::AssertionResult Log::says(const Words& words) const {
  if (const auto found = linesWith(words); !found.empty()) return testing::AssertionSuccess() << found.front();
  return testing::AssertionFailure() << "no line has all of " << testing::PrintToString(words) << " in:\n" << text_;
}

testing::AssertionResult Log::warns(Words words) const {
  words.insert(words.begin(), "WARN NET/Braid: ");
  return says(words);
}

testing::AssertionResult Log::hasNoWarning() const { return !says({"WARN "}); }

std::map<std::string, Bytes> Log::bytesByRail() const {
  const std::string lead = "INFO NET/Braid: bytes sent/received:";
  const std::vector<std::string> lines = linesWith({lead});
  std::map<std::string, Bytes> rails;
  if (lines.empty()) return rails;
  std::istringstream entries(lines.back().substr(lead.size()));
  for (std::string entry; entries >> entry;) {
    const size_t equals = entry.find('=');
    rails[entry.substr(0, equals)] = {std::stoull(entry.substr(equals + 1)),
                                      std::stoull(entry.substr(entry.find('/') + 1))};
  }
  return rails;
}

Bytes Log::totalBytes() const {
  Bytes total;
  for (const auto& [rail, bytes] : bytesByRail()) {
    total.sent += bytes.sent;
    total.received += bytes.received;
  }
  return total;
}

double Log::shareSent(const std::string& rail) const {
  return static_cast<double>(bytesByRail()[rail].sent) / static_cast<double>(totalBytes().sent);
}

}  // namespace braid::contract
