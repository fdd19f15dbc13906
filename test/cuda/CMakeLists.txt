add_library(fakecuda SHARED controls.cc driver.cc machine.cc)
target_include_directories(fakecuda PUBLIC include)
set_target_properties(fakecuda PROPERTIES
  OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/fakecuda)
target_link_options(fakecuda PRIVATE LINKER:-z,nodelete)
target_link_libraries(fakecuda PRIVATE Threads::Threads)

add_executable(staging_test staging_test.cc)
# Optimising the tests would take longer than running them.
target_compile_options(staging_test PRIVATE -O0)
target_link_libraries(staging_test PRIVATE braid_engine fakecuda GTest::gmock_main)
gtest_discover_tests(staging_test TEST_PREFIX cuda. DISCOVERY_MODE PRE_TEST PROPERTIES LABELS unit TIMEOUT 120)
