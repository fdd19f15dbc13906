add_executable(tuner_test
  calibration_test.cc model_test.cc plot_test.cc profile_file_test.cc rules_test.cc tuner_test.cc)
target_include_directories(tuner_test PRIVATE ../unit)
target_compile_options(tuner_test PRIVATE -O0) # the time goes into compiling them
target_link_libraries(tuner_test PRIVATE braid_tune GTest::gmock_main)
gtest_discover_tests(tuner_test TEST_PREFIX tuner. DISCOVERY_MODE PRE_TEST PROPERTIES LABELS tuner TIMEOUT 120)

set(fake_folder ${CMAKE_CURRENT_BINARY_DIR}/fake)
add_library(fake_gpu MODULE fake_gpu.cc)
target_link_libraries(fake_gpu PRIVATE nccl_abi ${CMAKE_DL_LIBS})
set_target_properties(fake_gpu PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1 LIBRARY_OUTPUT_DIRECTORY ${fake_folder})
foreach(suite Explain Tune)
  add_python_test(TunerCommand.${suite} tuner ${CMAKE_CURRENT_SOURCE_DIR}/commands.py $<TARGET_FILE:braid>
                  $<TARGET_FILE:fake_gpu> ${suite})
endforeach()

find_package(benchmark QUIET)
if(benchmark_FOUND)
  add_executable(decision-benchmark decision_benchmark.cc)
  target_compile_definitions(decision-benchmark PRIVATE PLUGIN_PATH="${PROJECT_BINARY_DIR}/libnccl-net-braid.so")
  target_link_libraries(decision-benchmark PRIVATE braid_tuner nccl_abi benchmark::benchmark_main)
  set_target_properties(decision-benchmark PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  add_dependencies(decision-benchmark nccl-net-braid)
endif()
