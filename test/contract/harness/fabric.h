// The networks that the suite runs over, and what a host must be told to join one.
#pragma once

#include <gtest/gtest.h>

#include <map>
#include <ostream>
#include <string>
#include <vector>

namespace braid::contract {

using Environment = std::map<std::string, std::string>;

enum class Transport { kTcp, kVerbs, kEither };

struct HostSpec {
  HostSpec with(const Environment& more) const;
  HostSpec carrying(Transport expected) const;

  Environment environment;
  Transport transport = Transport::kTcp;  // every byte of payload must travel this way
  std::string networkNamespace;
};

HostSpec tcpHost(const Environment& more = {});
HostSpec simulatedHost(const Environment& more = {});

struct Fabric {
  std::string name;
  HostSpec first;
  HostSpec second;
  std::vector<std::string> rails;  // the first host's, as the log names them
};

std::ostream& operator<<(std::ostream& out, const Fabric& fabric);

// Where the suite runs. A rig brings one fabric of its own, in place of those that need none.
enum class Rig { kNone, kSoftRoce, kHosts };
inline Rig rig = Rig::kNone;

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
inline constexpr bool kSanitized = true;
#else
inline constexpr bool kSanitized = false;
#endif

// Cuts a count of repetitions down to what an emulated CPU can afford.
inline int affordable(int count) { return rig == Rig::kSoftRoce ? count / 5 : count; }

std::vector<Fabric> allFabrics();
std::vector<Fabric> fabricsOf(Transport transport);
std::vector<Fabric> fabricsWithSeveralRails();

class OnFabric : public testing::TestWithParam<Fabric> {
 protected:
  static const HostSpec& first() { return GetParam().first; }
  static const HostSpec& second() { return GetParam().second; }
  static const std::vector<std::string>& rails() { return GetParam().rails; }
};

}  // namespace braid::contract

// Declares a suite whose tests, `Suite.Test/fabric`, run on each of the fabrics.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define SUITE_ON(Suite, fabrics)                        \
  using Suite = OnFabric;                               \
  GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Suite); \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::ValuesIn(fabrics), testing::PrintToStringParamName())
// NOLINTEND(bugprone-macro-parentheses)
