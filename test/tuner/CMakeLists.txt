add_executable(tuner_test model_test.cc profile_file_test.cc rules_test.cc tuner_test.cc)
target_include_directories(tuner_test PRIVATE ../unit)
target_link_libraries(tuner_test PRIVATE braid_tuner GTest::gmock_main)
gtest_discover_tests(tuner_test TEST_PREFIX tuner. DISCOVERY_MODE PRE_TEST PROPERTIES LABELS unit TIMEOUT 120)
