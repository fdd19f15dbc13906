add_executable(unit_test
  background_writer_test.cc
  census_test.cc
  comm_test.cc
  controller_test.cc
  credit_test.cc
  eager_stream_test.cc
  handshake_format_test.cc
  incidents_test.cc
  listener_test.cc
  model_network.cc
  peer_comparison_test.cc
  peer_monitor_test.cc
  route_test.cc
  settings_test.cc
  tcp_eager_test.cc
  tcp_kernel_test.cc
  tcp_peer_test.cc
  topology_test.cc
  upload_test.cc
  weights_test.cc
  worker_pool_test.cc
)
target_link_options(unit_test PRIVATE LINKER:--wrap=accept4,--wrap=connect,--wrap=recvmsg,--wrap=send,--wrap=sendmsg,--wrap=setsockopt)
target_link_libraries(unit_test PRIVATE braid_engine GTest::gmock_main)
gtest_discover_tests(unit_test TEST_PREFIX unit. DISCOVERY_MODE PRE_TEST PROPERTIES LABELS unit TIMEOUT 120)
add_python_test(unit.Layers unit -m unittest unit.layers_test)
