add_executable(collective_test checker_test.cc formats_test.cc running_test.cc selector_test.cc)
target_include_directories(collective_test SYSTEM PRIVATE ${PROTOZERO_INCLUDE})
target_compile_options(collective_test PRIVATE -O0)
target_link_libraries(collective_test PRIVATE braid_schedules GTest::gmock_main)
gtest_discover_tests(collective_test TEST_PREFIX collective. DISCOVERY_MODE PRE_TEST
                     PROPERTIES LABELS collective TIMEOUT 300)

add_test(NAME collective.PtxIsCurrent COMMAND ${PROJECT_SOURCE_DIR}/plugin/collectives/kernels/generate --check)
set_tests_properties(collective.PtxIsCurrent PROPERTIES LABELS nvcc)
