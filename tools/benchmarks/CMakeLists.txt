add_subdirectory(message_cost)

# The adapter patches x86-64 code.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  add_library(nccl-net-stock MODULE stock_nccl.cc)
  target_include_directories(nccl-net-stock PRIVATE ${PROJECT_SOURCE_DIR}/test)
  target_link_libraries(nccl-net-stock PRIVATE ${CMAKE_DL_LIBS})
  set_target_properties(nccl-net-stock PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endif()

find_package(benchmark QUIET)
if(benchmark_FOUND)
  add_executable(decision-benchmark decision_benchmark.cc)
  target_compile_definitions(decision-benchmark PRIVATE PLUGIN_PATH="${PROJECT_BINARY_DIR}/libnccl-net-braid.so")
  target_link_libraries(decision-benchmark PRIVATE braid_tuner nccl_abi benchmark::benchmark_main)
  set_target_properties(decision-benchmark PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  add_dependencies(decision-benchmark nccl-net-braid)
endif()

add_python_test(rigs.test_figures scripts -m unittest benchmarks.test_figures)
set_tests_properties(rigs.test_figures PROPERTIES WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/tools)
