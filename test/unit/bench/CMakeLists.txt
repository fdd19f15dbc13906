add_executable(bench_test bench_test.cc coordinator_test.cc hosts_test.cc launcher_test.cc)
target_link_libraries(bench_test PRIVATE braid_bench GTest::gtest_main)
gtest_discover_tests(bench_test DISCOVERY_MODE PRE_TEST PROPERTIES LABELS bench)
