add_executable(watch_test top_test.cc trace_test.cc)
target_compile_options(watch_test PRIVATE -O0)
target_link_libraries(watch_test PRIVATE braid_top braid_trace GTest::gmock_main)
gtest_discover_tests(watch_test TEST_PREFIX watch. DISCOVERY_MODE PRE_TEST PROPERTIES LABELS watch)
