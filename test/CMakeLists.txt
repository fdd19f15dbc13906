find_package(GTest REQUIRED)
include(GoogleTest)

add_link_options(-fno-lto) # only the plugin is worth the time

find_package(Python3 3.10 COMPONENTS Interpreter)

# Runs Python with the arguments after the label, and with this folder's modules at hand.
function(add_python_test name label)
  if(Python3_FOUND)
    add_test(NAME ${name} COMMAND ${python_rig} $<TARGET_FILE:Python3::Interpreter> -B ${ARGN})
  else()
    add_test(NAME ${name} COMMAND sh -c "echo needs Python 3.10 or later; exit 77")
  endif()
  set_tests_properties(${name} PROPERTIES
    LABELS "${label}" SKIP_RETURN_CODE 77 TIMEOUT 180 ENVIRONMENT PYTHONPATH=${PROJECT_SOURCE_DIR}/test)
endfunction()

# The same beside `count` test hosts with rails of these rates.
function(add_hosts_test name label count rates)
  set(python_rig ${PROJECT_SOURCE_DIR}/test/support/rigs/hosts ${count} ${rates})
  add_python_test(${name} "${label};hosts" ${ARGN})
  set_tests_properties(${name} PROPERTIES PROCESSORS 2)
endfunction()

foreach(folder support fabric unit contract e2e fuzz)
  add_subdirectory(${folder})
endforeach()
foreach(part bench collectives docs doctor offload staging tuner watch)
  add_subdirectory(unit/${part})
endforeach()

# The benchmarks run on the tests' rigs, so they are built with them.
add_subdirectory(${PROJECT_SOURCE_DIR}/tools/benchmarks ${PROJECT_BINARY_DIR}/tools/benchmarks)

# All that `./dev test` runs under ThreadSanitizer.
add_custom_target(threaded-tests DEPENDS
  unit_test staging_test contract_test rma_test offload_test braid nccl-net-faulty collective-job linked-caller)
