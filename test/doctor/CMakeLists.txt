add_executable(doctor_test verdict_test.cc)
target_compile_options(doctor_test PRIVATE -O0)
target_link_libraries(doctor_test PRIVATE braid_doctor GTest::gmock_main)
gtest_discover_tests(doctor_test TEST_PREFIX doctor. DISCOVERY_MODE PRE_TEST PROPERTIES LABELS doctor)

set(script ${CMAKE_CURRENT_SOURCE_DIR}/end_to_end.py $<TARGET_FILE:braid>)
foreach(suite OneHost SimulatedCluster)
  add_python_test(doctor.Command.${suite} doctor ${script} ${suite})
endforeach()
add_hosts_test(doctor.Command.OnHosts doctor 4 "100mbit 100mbit 100mbit" ${script} OnHosts)
if(BRAID_SANITIZE STREQUAL thread) # it slows the healthy rails' probes to near the slowed rail's rate
  set_tests_properties(doctor.Command.OnHosts PROPERTIES DISABLED ON)
endif()
