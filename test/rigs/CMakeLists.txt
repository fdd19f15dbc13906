# The adapter patches x86-64 code.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  add_library(nccl-net-stock MODULE stock-nccl.cc)
  target_include_directories(nccl-net-stock PRIVATE ..)
  target_link_libraries(nccl-net-stock PRIVATE ${CMAKE_DL_LIBS})
  set_target_properties(nccl-net-stock PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endif()

find_package(Threads REQUIRED)
add_executable(tcp-limit tcp_limit.cc)
target_include_directories(tcp-limit PRIVATE ${PROJECT_SOURCE_DIR}/plugin)
target_link_libraries(tcp-limit PRIVATE Threads::Threads)
add_library(flow-cap MODULE flow_cap.cc)
set_target_properties(tcp-limit flow-cap PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
                                                    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

foreach(module rigs.test_session rigs.test_figures rigs.test_contest gpu.test_verdicts gpu.test_speed)
  add_python_test(${module} scripts -m unittest ${module})
endforeach()

# Each rig is set up once for all its drills. Sanitized programs are too slow for the VM.
set(rigs ${CMAKE_CURRENT_SOURCE_DIR})
if(Python3_FOUND)
  execute_process(COMMAND ${Python3_EXECUTABLE} -c "import sys; print(sys.executable, end='')" OUTPUT_VARIABLE python)
  set(drill env PYTHON=${python} ${rigs}/drill --build ${PROJECT_BINARY_DIR})
  set(in_vm ${rigs}/run-in-vm ${rigs}/soft-roce-tests ${PROJECT_BINARY_DIR} ${python})
else()
  set(drill sh -c [[echo needs Python 3.10 or later && exit 77]])
  set(in_vm ${drill})
endif()
add_test(NAME failover.hosts COMMAND ${rigs}/hosts 2 "200mbit 200mbit 200mbit" ${drill} hosts)
set_tests_properties(failover.hosts PROPERTIES LABELS "failover;hosts" SKIP_RETURN_CODE 77 PROCESSORS 2)
if(NOT BRAID_SANITIZE)
  add_test(NAME soft_roce COMMAND ${in_vm})
  set_tests_properties(soft_roce PROPERTIES LABELS "contract;offload;failover;vm" SKIP_RETURN_CODE 77 RUN_SERIAL ON
                                            TIMEOUT 900 ENVIRONMENT VM_TIMEOUT=840)
endif()

# It tests scripts, which a sanitized braid would only slow down.
if(NOT BRAID_SANITIZE)
  add_python_test(checklist scripts ${PROJECT_SOURCE_DIR}/test/checklist/end_to_end.py ${PROJECT_BINARY_DIR})
  set_tests_properties(checklist PROPERTIES PROCESSORS 2)
endif()
