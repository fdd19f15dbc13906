find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

add_library(braid_cluster STATIC
  bounds.cc braid_side.cc cluster.cc healthy.cc job.cc proxy.cc schedule.cc workload.cc
  ${PROJECT_SOURCE_DIR}/tools/cli/bench/plan.cc)
target_include_directories(braid_cluster PUBLIC . PRIVATE ${PROJECT_SOURCE_DIR}/tools)
target_compile_definitions(braid_cluster PUBLIC SIMVERBS_LIBRARY="$<TARGET_FILE:simverbs>")
target_link_libraries(braid_cluster PUBLIC braid_rma simverbs)

add_executable(braid-fabric campaign.cc main.cc report.cc scenarios.cc stock_side.cc trial.cc)
# Optimising these would take longer than running them.
set_source_files_properties(campaign.cc main.cc report.cc scenarios.cc trial.cc PROPERTIES COMPILE_OPTIONS -O0)
target_link_libraries(braid-fabric PRIVATE braid_cluster nccl_abi CLI11::CLI11 nlohmann_json::nlohmann_json)
set_target_properties(braid-fabric PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_executable(fabric_test tests/cluster_test.cc tests/random_traffic.cc tests/slow_rail_test.cc)
target_compile_options(fabric_test PRIVATE -O0)
if(BRAID_SANITIZE)
  target_compile_definitions(fabric_test PRIVATE FABRIC_SEEDS=6)
else()
  target_compile_definitions(fabric_test PRIVATE FABRIC_SEEDS=30)
endif()
target_link_libraries(fabric_test PRIVATE braid_cluster GTest::gtest_main)
gtest_discover_tests(fabric_test TEST_PREFIX fabric. DISCOVERY_MODE PRE_TEST PROPERTIES LABELS sim TIMEOUT 900)

add_executable(fault_test
  tests/fault_schedule_test.cc tests/fault_test.cc tests/field_test.cc tests/flow.cc tests/host_pair.cc
  tests/nic_test.cc tests/one_sided_test.cc tests/one_sided_traffic.cc tests/socket_faults.cc tests/start_test.cc)
set_source_files_properties(tests/fault_test.cc tests/field_test.cc tests/one_sided_test.cc tests/start_test.cc
                            PROPERTIES COMPILE_OPTIONS -O0)
if(BRAID_SANITIZE)
  target_compile_definitions(fault_test PRIVATE FAULT_SEEDS=100)
else()
  target_compile_definitions(fault_test PRIVATE FAULT_SEEDS=1500)
endif()
target_link_libraries(fault_test PRIVATE braid_cluster GTest::gmock_main)
gtest_discover_tests(fault_test TEST_PREFIX faults. DISCOVERY_MODE PRE_TEST PROPERTIES LABELS sim TIMEOUT 240)

add_test(NAME fabric.Command.ReportsAScenario
         COMMAND braid-fabric incast --seeds 2 --jobs 2 --peer-bytes 64KiB --warm-up 100 --timed 100)
set_tests_properties(fabric.Command.ReportsAScenario PROPERTIES
  LABELS sim TIMEOUT 120 PASS_REGULAR_EXPRESSION "throughput +median +[1-9]" FAIL_REGULAR_EXPRESSION FAILED)
