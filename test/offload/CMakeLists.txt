add_executable(offload_test engine_test.cc parts_test.cc ${PROJECT_SOURCE_DIR}/tools/bench/stress.cc)
target_include_directories(offload_test PRIVATE ${PROJECT_SOURCE_DIR}/tools)
set_source_files_properties(parts_test.cc PROPERTIES COMPILE_OPTIONS -O0)
if(BRAID_SANITIZE)
  target_compile_definitions(offload_test PRIVATE MOST_RANKS=12)
else()
  target_compile_definitions(offload_test PRIVATE MOST_RANKS=64)
endif()
target_link_libraries(offload_test PRIVATE braid_cluster braid_offload GTest::gmock_main)
gtest_discover_tests(offload_test TEST_PREFIX offload. DISCOVERY_MODE PRE_TEST PROPERTIES LABELS offload TIMEOUT 240)

set(end_to_end ${CMAKE_CURRENT_SOURCE_DIR}/end_to_end.py ${PROJECT_BINARY_DIR})
if(BRAID_SANITIZE)
  set(python_rig env SANITIZED=1)
endif()
foreach(suite Tcp SimulatedVerbs)
  add_python_test(offload.Command.${suite} offload ${end_to_end} ${suite})
endforeach()
if(NOT BRAID_SANITIZE)
  add_hosts_test(offload.Command.RailLost offload 3 "max max" ${end_to_end} RailLost)
endif()

# For `./dev gpu`, which asks for them by name. They need CUDA's compiler, and the example NCCL and MPI too.
function(add_cuda_program name source)
  set(program ${PROJECT_BINARY_DIR}/${name})
  add_custom_command(OUTPUT ${program} DEPENDS ${source} braid-library DEPFILE ${name}.d
    COMMAND nvcc -std=c++20 -O2 -arch=sm_80 -gencode=arch=compute_90,code=sm_90 -Werror all-warnings -MD -MF ${name}.d
            -I${PROJECT_SOURCE_DIR}/include -I${PROJECT_SOURCE_DIR}/plugin ${source} -o ${program} ${ARGN} VERBATIM)
  add_custom_target(build-${name} DEPENDS ${program})
endfunction()
add_cuda_program(trigger-job ${CMAKE_CURRENT_SOURCE_DIR}/trigger_job.cu)
add_cuda_program(moe-dispatch ${PROJECT_SOURCE_DIR}/docs/examples/moe_dispatch.cu
                 -ccbin mpicxx -DOMPI_SKIP_MPICXX -L${PROJECT_BINARY_DIR} -lbraid -lnccl)
