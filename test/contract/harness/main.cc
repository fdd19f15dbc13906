// contract_test [--rig=soft-roce | --rig=hosts] [GoogleTest's options]
#include <iostream>
#include <string_view>

#include "harness/fabric.h"

// A host's first report must end it: the test may kill it before it would exit with one. GCC's sanitizers
// guess the size of a loaded library's thread-local storage from its address, and crash when they guess wrong.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" const char* __tsan_default_options() { return "halt_on_error=1:atexit_sleep_ms=0:intercept_tls_get_addr=0"; }
// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" const char* __asan_default_options() { return "intercept_tls_get_addr=0"; }

int main(int argc, char** argv) {
  using braid::contract::Rig;
  using braid::contract::rig;
  // The rig decides which tests exist, so it is read before GoogleTest lists them.
  const std::string_view option = argc > 1 ? argv[1] : "";
  if (option == "--rig=soft-roce") rig = Rig::kSoftRoce;
  if (option == "--rig=hosts") rig = Rig::kHosts;
  if (rig != Rig::kNone) testing::GTEST_FLAG(filter) = "*/*";  // tests that name no fabric need no rig

  testing::InitGoogleTest(&argc, argv);
  if (argc > (rig == Rig::kNone ? 1 : 2) && std::string_view(argv[argc - 1]) != "--help") {
    std::cerr << "contract_test: cannot use '" << argv[argc - 1]
              << "'; give --rig=soft-roce or --rig=hosts first, if at all, then GoogleTest's options\n";
    return 2;
  }
  return RUN_ALL_TESTS();
}
