add_executable(bench_test bench_test.cc hosts_test.cc launcher_test.cc)
target_link_libraries(bench_test PRIVATE braid_bench GTest::gtest_main)
gtest_discover_tests(bench_test DISCOVERY_MODE PRE_TEST PROPERTIES LABELS bench)

add_library(nccl-net-faulty MODULE faulty_plugin.cc)
target_link_libraries(nccl-net-faulty PRIVATE nccl_abi ${CMAKE_DL_LIBS})

foreach(suite Runs Faults Launched OpenMpi)
  add_python_test(BenchCommand.${suite} bench ${CMAKE_CURRENT_SOURCE_DIR}/end_to_end.py $<TARGET_FILE:braid>
                  ${PROJECT_BINARY_DIR}/libnccl-net-braid.so $<TARGET_FILE:nccl-net-faulty> ${suite})
endforeach()

foreach(suite Launchers Faults OpenMpi)
  add_hosts_test(BenchHosts.${suite} bench 4 max ${CMAKE_CURRENT_SOURCE_DIR}/on_hosts.py $<TARGET_FILE:braid>
                 ${PROJECT_BINARY_DIR}/libnccl-net-braid.so $<TARGET_FILE:nccl-net-faulty> ${suite})
endforeach()
