add_executable(collective-job job_checks.cc job_failures.cc job_main.cc job_offload.cc job_random.cc job_timing.cc)
target_include_directories(collective-job PRIVATE ${PROJECT_SOURCE_DIR}/test)
target_link_libraries(collective-job PRIVATE braid-library braid_common)
set_target_properties(collective-job PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} BUILD_RPATH_USE_ORIGIN ON)

add_library(linked-caller MODULE linked_caller.cc)
target_link_libraries(linked-caller PRIVATE threaded-nccl ${CMAKE_DL_LIBS})
target_link_options(linked-caller PRIVATE LINKER:-z,now,-z,relro)

if(BRAID_SANITIZE)
  set(python_rig env SANITIZED=1)
  target_compile_options(collective-job PRIVATE -O1) # it goes through megabytes a byte at a time
endif()
foreach(suite Api Routing Failures OneSided RandomPrograms)
  add_python_test(collective.Library.${suite} collective ${CMAKE_CURRENT_SOURCE_DIR}/library.py ${PROJECT_BINARY_DIR} ${suite})
endforeach()
set_tests_properties(collective.Library.RandomPrograms PROPERTIES TIMEOUT 600) # the full run has five times as many
