# libbraid.so and the shim. None of this is part of the net plugin.

# pugixml is linked statically where it can be, so that the libraries need only glibc to load.
find_path(PUGIXML_INCLUDE pugixml.hpp DOC "pugixml's headers (libpugixml-dev)" REQUIRED)
find_library(PUGIXML_LIBRARY NAMES libpugixml.a pugixml DOC "pugixml's library (libpugixml-dev)" REQUIRED)
find_path(PROTOZERO_INCLUDE protozero/pbf_message.hpp DOC "protozero's headers (libprotozero-dev)" REQUIRED)

# All that needs no GPU.
add_library(braid_schedules STATIC
  schedule/builtin.cc
  schedule/chakra_reader.cc
  schedule/chakra_records.cc
  schedule/chakra_writer.cc
  schedule/checker.cc
  schedule/contents.cc
  schedule/execution_plan.cc
  schedule/executor.cc
  schedule/formats.cc
  schedule/msccl_reader.cc
  schedule/msccl_writer.cc
  schedule/order.cc
  schedule/partitions.cc
  schedule/policy.cc
  schedule/races.cc
  schedule/registry.cc
  schedule/schedule.cc
  schedule/selector.cc
)
target_include_directories(braid_schedules SYSTEM PRIVATE ${PUGIXML_INCLUDE} ${PROTOZERO_INCLUDE})
target_link_libraries(braid_schedules PUBLIC braid_tuner PRIVATE ${PUGIXML_LIBRARY})

# All of the offload engine that needs no GPU.
add_library(braid_offload STATIC
  offload/eager_ring.cc
  offload/engine.cc
  offload/exchange.cc
  offload/layout.cc
  offload/peer_channel.cc
  offload/plugin_network.cc
  offload/proxy_threads.cc
  offload/windows.cc
  offload/worker.cc
)
target_include_directories(braid_offload PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(braid_offload PUBLIC braid_net_client braid_placement)

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS kernels/kernels.ptx)
file(READ kernels/kernels.ptx ptx)
file(CONFIGURE OUTPUT kernels_ptx.inc CONTENT "R\"ptx(@ptx@)ptx\"\n" @ONLY)

add_library(braid_collectives OBJECT
  runtime/api.cc
  runtime/bootstrap.cc
  runtime/collective_comm.cc
  runtime/comm_state.cc
  runtime/cuda.cc
  runtime/gpu_offload.cc
  runtime/group.cc
  runtime/kernel_copy_engine.cc
  runtime/kernels.cc
  runtime/library_log.cc
  runtime/nccl_library.cc
  runtime/runtime.cc
  runtime/stream_order.cc
  shim/comm_table.cc
  shim/hooks.cc
  shim/lookup.cc
  shim/rebind.cc
  shim/router.cc
)
target_compile_definitions(braid_collectives PRIVATE BRAID_VERSION="${PROJECT_VERSION}")
target_include_directories(braid_collectives SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(braid_collectives PUBLIC braid_schedules braid_cuda braid_offload)
set_source_files_properties(shim/lookup.cc shim/preload.cc PROPERTIES COMPILE_OPTIONS "-O2;-fno-sanitize=all")

function(export_only target patterns)
  set(script ${CMAKE_CURRENT_BINARY_DIR}/${target}.map)
  file(CONFIGURE OUTPUT ${script} CONTENT "{ global: ${patterns}; local: *; };\n")
  target_link_libraries(${target} PRIVATE braid_collectives)
  set_target_properties(${target} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} LINK_DEPENDS ${script})
  # CUDA calls back into it when a graph is destroyed, and the program is bound to its hooks.
  target_link_options(${target} PRIVATE LINKER:--version-script=${script} LINKER:-z,nodelete)
  if(NOT BRAID_SANITIZE)
    target_link_options(${target} PRIVATE -static-libstdc++ -static-libgcc LINKER:-z,defs LINKER:--gc-sections)
  endif()
endfunction()

add_library(braid-library SHARED)
set_target_properties(braid-library PROPERTIES OUTPUT_NAME braid)
target_include_directories(braid-library PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
export_only(braid-library "braid*")

add_library(braid-shim MODULE shim/preload.cc)
export_only(braid-shim "braid*;nccl*;dlsym")
