# All of the offload engine that needs no GPU.
add_library(braid_offload STATIC
  crew.cc
  engine.cc
  exchange.cc
  inbox.cc
  layout.cc
  mesh.cc
  outbox.cc
  pages.cc
  plugin_network.cc
  windows.cc
  worker.cc
)
target_include_directories(braid_offload PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(braid_offload PUBLIC braid_net_client braid_placement)
