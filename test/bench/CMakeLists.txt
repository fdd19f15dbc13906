add_executable(bench_test bench_test.cc)
target_link_libraries(bench_test PRIVATE braid_bench GTest::gtest_main)
gtest_discover_tests(bench_test DISCOVERY_MODE PRE_TEST PROPERTIES LABELS bench)

add_library(nccl-net-faulty MODULE faulty_plugin.cc)
target_link_libraries(nccl-net-faulty PRIVATE nccl_abi ${CMAKE_DL_LIBS})

find_package(Python3 3.10 COMPONENTS Interpreter)
foreach(suite Runs Faults Launched OpenMpi)
  if(Python3_FOUND)
    add_test(NAME BenchCommand.${suite}
             COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/end_to_end.py $<TARGET_FILE:braid>
                     ${PROJECT_BINARY_DIR}/libnccl-net-braid.so $<TARGET_FILE:nccl-net-faulty> ${suite})
  else()
    add_test(NAME BenchCommand.${suite} COMMAND sh -c "echo needs Python 3.10 or later; exit 77")
  endif()
  set_tests_properties(BenchCommand.${suite} PROPERTIES LABELS bench SKIP_RETURN_CODE 77 TIMEOUT 180)
endforeach()
