add_executable(collective_test checker_test.cc formats_test.cc running_test.cc selector_test.cc)
target_include_directories(collective_test SYSTEM PRIVATE ${PROTOZERO_INCLUDE})
target_compile_options(collective_test PRIVATE -O0)
target_link_libraries(collective_test PRIVATE braid_schedules GTest::gmock_main)
gtest_discover_tests(collective_test TEST_PREFIX collective. DISCOVERY_MODE PRE_TEST
                     PROPERTIES LABELS collective TIMEOUT 300)

add_executable(collective-job job_checks.cc job_failures.cc job_main.cc job_offload.cc job_random.cc job_timing.cc)
target_include_directories(collective-job PRIVATE ${PROJECT_SOURCE_DIR}/test)
target_link_libraries(collective-job PRIVATE braid-library braid_common)
set_target_properties(collective-job PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} BUILD_RPATH_USE_ORIGIN ON)

add_library(fake_collective_gpu SHARED fake_cuda.cc fake_nccl.cc)
target_include_directories(fake_collective_gpu PRIVATE ${PROJECT_SOURCE_DIR}/plugin ${PROJECT_SOURCE_DIR}/include)
target_link_options(fake_collective_gpu PRIVATE LINKER:-Bsymbolic-functions) # as NCCL, it never calls itself through hooks
set_target_properties(fake_collective_gpu PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1)

add_library(linked-caller MODULE linked_caller.cc)
target_link_libraries(linked-caller PRIVATE fake_collective_gpu ${CMAKE_DL_LIBS})
target_link_options(linked-caller PRIVATE LINKER:-z,now,-z,relro)

foreach(suite Plan Bench)
  add_python_test(collective.Command.${suite} collective ${CMAKE_CURRENT_SOURCE_DIR}/end_to_end.py $<TARGET_FILE:braid> ${suite})
endforeach()

if(BRAID_SANITIZE)
  set(python_rig env SANITIZED=1)
  foreach(target collective-job fake_collective_gpu) # they go through megabytes a byte at a time
    target_compile_options(${target} PRIVATE -O1)
  endforeach()
endif()
foreach(suite Api Routing Failures OneSided RandomPrograms)
  add_python_test(collective.Library.${suite} collective ${CMAKE_CURRENT_SOURCE_DIR}/library.py ${PROJECT_BINARY_DIR} ${suite})
endforeach()

add_test(NAME collective.PtxIsCurrent COMMAND ${PROJECT_SOURCE_DIR}/plugin/collective/device/generate --check)
set_tests_properties(collective.PtxIsCurrent PROPERTIES LABELS nvcc)
