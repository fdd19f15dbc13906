add_library(simverbs_counters INTERFACE)
target_include_directories(simverbs_counters INTERFACE include)
target_link_libraries(simverbs_counters INTERFACE ${CMAKE_DL_LIBS})

add_library(simverbs_board OBJECT board.cc config.cc order.cc)
target_compile_options(simverbs_board PRIVATE -O2 -fno-semantic-interposition -fno-sanitize=thread)

add_library(simverbs SHARED
  address.cc fabric.cc gpu.cc live_faults.cc live_flow.cc live_medium.cc memory.cc nic.cc objects.cc process.cc
  queue_pair.cc requester.cc responder.cc verbs.cc wire.cc
  virtual/adapter.cc virtual/network.cc virtual/port.cc virtual/topology.cc)
target_include_directories(simverbs PRIVATE .)
set_target_properties(simverbs PROPERTIES
  OUTPUT_NAME ibverbs SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/sim
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/libibverbs.map)
# ThreadSanitizer cannot see a NIC's reads and writes, so it must not see these.
target_compile_options(simverbs PRIVATE -O2 -fno-semantic-interposition -fno-sanitize=thread)
target_link_options(simverbs PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/libibverbs.map LINKER:-z,nodelete LINKER:-Bsymbolic-functions)
target_link_libraries(simverbs PUBLIC simverbs_counters PRIVATE simverbs_board Threads::Threads)

add_executable(simverbs-fault fault_main.cc)
set_target_properties(simverbs-fault PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/sim)
target_link_libraries(simverbs-fault PRIVATE simverbs_board)

# It is preloaded into programs built with any sanitizer or none, so it has none.
add_library(simverbs-sysfs MODULE sysfs_preload.cc)
set_target_properties(simverbs-sysfs PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/sim)
target_compile_options(simverbs-sysfs PRIVATE -fno-sanitize=all)
target_link_options(simverbs-sysfs PRIVATE -fno-sanitize=all)
target_link_libraries(simverbs-sysfs PRIVATE ${CMAKE_DL_LIBS})
add_dependencies(simverbs simverbs-fault simverbs-sysfs)

add_executable(sim_test tests/device_test.cc tests/fabric_test.cc tests/gpu_test.cc tests/harness.cc tests/network_test.cc
  tests/live_fault_test.cc tests/network_fault_test.cc tests/transfer_test.cc)
# Optimising the tests would take longer than running them.
target_compile_options(sim_test PRIVATE -O0)
target_compile_definitions(sim_test PRIVATE SYSFS_PRELOAD="$<TARGET_FILE:simverbs-sysfs>"
  FAULT_COMMAND="$<TARGET_FILE:simverbs-fault>")
target_link_libraries(sim_test PRIVATE fakecuda simverbs GTest::gtest_main)
gtest_discover_tests(sim_test TEST_PREFIX sim. DISCOVERY_MODE PRE_TEST PROPERTIES LABELS sim TIMEOUT 120)
