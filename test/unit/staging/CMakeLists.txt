add_executable(staging_test staging_test.cc)
# Optimising the tests would take longer than running them.
target_compile_options(staging_test PRIVATE -O0)
target_link_libraries(staging_test PRIVATE braid_engine fakecuda GTest::gmock_main)
gtest_discover_tests(staging_test TEST_PREFIX cuda. DISCOVERY_MODE PRE_TEST PROPERTIES LABELS unit TIMEOUT 120)
