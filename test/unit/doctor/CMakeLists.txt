add_executable(doctor_test verdict_test.cc)
target_compile_options(doctor_test PRIVATE -O0)
target_link_libraries(doctor_test PRIVATE braid_doctor GTest::gmock_main)
gtest_discover_tests(doctor_test TEST_PREFIX doctor. DISCOVERY_MODE PRE_TEST PROPERTIES LABELS doctor)
