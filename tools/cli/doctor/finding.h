// What the doctor has to say: a fault, where it is, and its fix.
#pragma once

#include <algorithm>
#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "cli/shared/text.h"

namespace braid::doctor {

enum class Grade { kError, kWarning, kNote };

// Scripts match these, so none is ever renamed.
inline constexpr auto kCodes = std::to_array<std::string_view>({
    "setting-bad",
    "setting-unknown",
    "setting-ignored",
    "conf-file",
    "cannot-start",
    "discovery",
    "rdma-unused",
    "port-down",
    "too-few-rails",
    "no-network",
    "shared-subnet",
    "gid",
    "mtu",
    "traffic-class",
    "pcie-link",
    "gpu-distance",
    "gpudirect",
    "locked-memory",
    "descriptors",
    "shared-memory",
    "plugin-unused",
    "plugin-load",
    "nccl-missing",
    "nccl-version",
    "nccl-forgets",
    "one-sided-unused",
    "check-failed",
    "rank-lost",
    "rail-dead",
    "rail-slow",
    "link-dead",
    "link-slow",
    "rail-missing",
    "rail-unusable",
    "rails-differ",
    "below-nominal",
    "links-unchecked",
    "version-differs",
    "setting-differs",
    "profile-differs",
});

// One of those, or the program does not compile.
struct Code {
  consteval Code(const char* word) : name(kCodes.at(std::find(kCodes.begin(), kCodes.end(), word) - kCodes.begin())) {}
  std::string_view name;
};

struct Location {
  std::string host;
  std::string part;  // a rail or a GPU; empty for the whole host

  bool operator==(const Location&) const = default;
  void fields(auto& visit) { visit(host, part); }
};

struct Finding {
  Grade grade = Grade::kError;
  std::string code;
  std::vector<Location> locations;
  std::string what;
  std::string fix;

  void fields(auto& visit) {
    auto number = static_cast<int>(grade);
    visit(number, code, locations, what, fix);
    grade = static_cast<Grade>(std::clamp(number, 0, static_cast<int>(Grade::kNote)));
  }
};

class Findings {
 public:
  void add(Grade grade, Code code, std::vector<Location> locations, std::string what, std::string fix);
  // For a check of one host, which does not know what the job calls that host.
  void addHere(Grade grade, Code code, std::string part, std::string what, std::string fix);
  // For one of the plugin's own messages, which read "cause; fix". `otherwise` is for one that has no fix.
  void quote(Grade grade, Code code, std::string_view message, std::string_view otherwise);

  // Takes over what `host` has found. Where others have found the same, it joins their places.
  void adopt(const Findings& theirs, const std::string& host);

  void fields(auto& visit) { visit(all); }

  std::vector<Finding> all;
};

// "a, b, c and 5 more"
std::string someOf(const std::vector<std::string>& names);
// "187 Mbit/s", "92.4 Gbit/s"
std::string rateText(double bitsPerSecond);

}  // namespace braid::doctor
