add_executable(tuner_test
  calibration_test.cc comparison_test.cc model_test.cc plot_test.cc profile_file_test.cc rules_test.cc tuner_test.cc)
target_include_directories(tuner_test PRIVATE ..)
target_compile_options(tuner_test PRIVATE -O0) # the time goes into compiling them
target_link_libraries(tuner_test PRIVATE braid_tune GTest::gmock_main)
gtest_discover_tests(tuner_test TEST_PREFIX tuner. DISCOVERY_MODE PRE_TEST PROPERTIES LABELS tuner TIMEOUT 120)
