add_executable(contract_test
  harness/comms.cc harness/fabric.cc harness/host.cc harness/log.cc harness/main.cc harness/payload.cc
  harness/traffic.cc harness/tuner.cc harness/wait.cc
  abi_test.cc cluster_test.cc connect_test.cc field_test.cc groups_test.cc handshake_test.cc library_test.cc memory_test.cc
  messages_test.cc resources_test.cc routes_test.cc settings_test.cc teardown_test.cc tuner_test.cc
  tuning_test.cc verbs_test.cc watch_test.cc)
target_include_directories(contract_test PRIVATE .)
# The tests spend their time in the plugin and in memcpy, so optimising them would only slow the build.
target_compile_options(contract_test PRIVATE -O0)
target_compile_definitions(contract_test PRIVATE
  PLUGIN_PATH="${PROJECT_BINARY_DIR}/libnccl-net-braid.so"
  V8_PLUGIN_PATH="${PROJECT_BINARY_DIR}/v8-only/libnccl-net-braid.so"
  SIMULATOR_PATH="${PROJECT_BINARY_DIR}/sim/libibverbs.so.1"
  NCCL_WITH_TLS_PATH="$<TARGET_FILE:nccl-with-tls>"
  NCCL_WITHOUT_TLS_PATH="$<TARGET_FILE:nccl-without-tls>"
  PLUGIN_VERSION="${PROJECT_VERSION}")
target_link_libraries(contract_test PRIVATE braid_net_client braid_top braid_trace simverbs_counters GTest::gtest)
# As a program that has loaded a spdlog of its own.
find_package(spdlog REQUIRED)
target_link_libraries(contract_test PRIVATE spdlog::spdlog)
add_dependencies(contract_test nccl-net-braid nccl-net-braid-v8 nccl-with-tls nccl-without-tls simverbs)

gtest_discover_tests(contract_test TEST_PREFIX contract. NO_PRETTY_VALUES DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
                     PROPERTIES LABELS contract)

add_executable(rma_test rma_test.cc)
target_compile_options(rma_test PRIVATE -O0)
target_compile_definitions(rma_test PRIVATE PLUGIN_PATH="${PROJECT_BINARY_DIR}/libnccl-net-braid.so")
target_link_libraries(rma_test PRIVATE nccl_abi fakecuda GTest::gmock_main ${CMAKE_DL_LIBS})
add_dependencies(rma_test nccl-net-braid simverbs)
add_test(NAME contract.rma.tcp COMMAND rma_test)
add_test(NAME contract.rma.verbs COMMAND rma_test)
set_tests_properties(contract.rma.tcp PROPERTIES LABELS contract ENVIRONMENT "BRAID_TRANSPORT=tcp")
set_tests_properties(contract.rma.verbs PROPERTIES LABELS contract ENVIRONMENT
  "BRAID_SILENCE_MS=5000;BRAID_VERBS_LIBRARY=${PROJECT_BINARY_DIR}/sim/libibverbs.so.1")

# A rig is set up once for the whole suite.
set(rigs ${PROJECT_SOURCE_DIR}/test/support/rigs)
add_test(NAME contract.tcp_rails COMMAND ${rigs}/hosts 2 "4gbit 2gbit 1gbit" $<TARGET_FILE:contract_test> --rig=hosts)
set_tests_properties(contract.tcp_rails PROPERTIES LABELS "contract;hosts" SKIP_RETURN_CODE 77 PROCESSORS 2)

# The plain build runs the whole suite on Soft-RoCE, in e2e/soft-roce-tests. A sanitized process costs the VM seconds,
# so there only the tests that lean most on the real libibverbs run.
if(BRAID_SANITIZE)
  string(JOIN ":" vm_tests
    Sizes.AroundEveryBoundary/* Matching.GroupsOf* Requests.ThirtyTwo* Registration.AnAddress*
    Registration.OverlapsData* Connect.CommunicatorsRun* Teardown.AnAbortLeaves* Teardown.ASenderThatExits*)
  add_test(NAME contract.soft_roce
           COMMAND ${rigs}/run-in-vm sh -c [[rails max max && exec "$@"]] sh
                   $<TARGET_FILE:contract_test> --rig=soft-roce --gtest_filter=${vm_tests})
  set_tests_properties(contract.soft_roce PROPERTIES LABELS "contract;vm" SKIP_RETURN_CODE 77 RUN_SERIAL ON
                                                     ENVIRONMENT VM_TIMEOUT=540)
endif()
