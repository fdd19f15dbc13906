# spdlog, fmt, RapidJSON and verbs.h are used as headers alone, so that the plugin needs only glibc to load.
find_path(SPDLOG_INCLUDE spdlog/logger.h DOC "spdlog's headers (libspdlog-dev)" REQUIRED)
find_path(FMT_INCLUDE fmt/format.h DOC "fmt's headers (libfmt-dev)" REQUIRED)
find_path(RAPIDJSON_INCLUDE rapidjson/encodedstream.h DOC "RapidJSON's headers (rapidjson-dev)" REQUIRED)
find_path(VERBS_INCLUDE infiniband/verbs.h DOC "rdma-core's headers (libibverbs-dev)" REQUIRED)

set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
# Line numbers add a third to the time of a sanitized build, so elsewhere its reports name only the functions.
if(BRAID_SANITIZE)
  add_compile_options(-g1)
endif()

add_library(braid_common STATIC
  common/address.cc
  common/background_writer.cc
  common/environment.cc
  common/error.cc
  common/event_loop.cc
  common/log.cc
  common/named_routes.cc
  common/nccl_settings.cc
  common/settings.cc
  common/system.cc
  common/text.cc
  common/text_file.cc
)
target_include_directories(braid_common PUBLIC .)
target_include_directories(braid_common SYSTEM PUBLIC ${SPDLOG_INCLUDE} ${FMT_INCLUDE} ${VERBS_INCLUDE})
target_include_directories(braid_common SYSTEM PRIVATE ${RAPIDJSON_INCLUDE})
target_compile_definitions(braid_common PUBLIC FMT_HEADER_ONLY PRIVATE SPDLOG_FMT_EXTERNAL)
target_link_libraries(braid_common PUBLIC Threads::Threads ${CMAKE_DL_LIBS})

add_library(braid_cuda STATIC common/cuda/context.cc common/cuda/driver.cc)
target_link_libraries(braid_cuda PUBLIC braid_common)

# For those who call a net plugin: the offload engine, the braid command and the tests.
add_library(braid_net_client STATIC common/net_client.cc)
target_include_directories(braid_net_client PUBLIC .)
target_link_libraries(braid_net_client PUBLIC nccl_abi Threads::Threads ${CMAKE_DL_LIBS})

add_library(braid_placement STATIC common/topology/cores.cc common/topology/pci.cc)
target_link_libraries(braid_placement PUBLIC braid_common)

add_subdirectory(tuner)
add_subdirectory(collectives)

add_library(braid_engine STATIC
  net/telemetry/counters.cc
  net/telemetry/files.cc
  net/telemetry/incident_file.cc
  net/telemetry/incident_record.cc
  net/telemetry/publisher.cc
  net/telemetry/recorder.cc
  net/telemetry/self.cc
  net/telemetry/summary.cc
  net/telemetry/trace_file.cc
  net/telemetry/tracer.cc
  net/staging/copier.cc
  net/staging/cuda_copy_context.cc
  net/staging/mapped_bounce_buffer.cc
  net/staging/pipe.cc
  net/staging/queued_copies.cc
  net/staging/staging.cc
  net/staging/store_order.cc
  net/staging/window_copier.cc
  common/topology/census.cc
  common/topology/gid.cc
  common/topology/interface_events.cc
  common/topology/interfaces.cc
  common/topology/name_filter.cc
  common/topology/numa.cc
  common/topology/routing.cc
  net/transport/registry.cc
  net/transport/tcp/control_channel.cc
  net/transport/tcp/eager_receiver.cc
  net/transport/tcp/eager_sender.cc
  net/transport/tcp/load_meter.cc
  net/transport/tcp/socket.cc
  net/transport/tcp/stream.cc
  net/transport/tcp/transport.cc
  net/transport/tcp/worker_pool.cc
  net/transport/verbs/lane.cc
  net/transport/verbs/library.cc
  net/transport/verbs/nic.cc
  net/transport/verbs/port.cc
  net/transport/verbs/queue_pair.cc
  net/cc/controller.cc
  net/cc/peer_comparison.cc
  net/cc/experiment.cc
  net/cc/striping.cc
  net/route/health.cc
  net/route/rail_table.cc
  net/route/route.cc
  net/recovery/failure_detector.cc
  net/recovery/peer_monitor.cc
  net/recovery/reconnector.cc
  net/recovery/route_manager.cc
  net/recovery/staging_gate.cc
  net/cm/acceptor.cc
  net/cm/channel.cc
  net/cm/connection_manager.cc
  net/cm/connector.cc
  net/cm/dialer.cc
  net/cm/downgrade.cc
  net/cm/host.cc
  net/cm/lane_budget.cc
  net/cm/link_monitor.cc
  net/cm/listener.cc
  net/cm/messages.cc
  net/cm/pairing.cc
  net/cm/paths.cc
  net/cm/route_plan.cc
  net/cm/session.cc
  net/devices.cc
  net/engine.cc
)
target_include_directories(braid_engine SYSTEM PRIVATE ${RAPIDJSON_INCLUDE})
set_source_files_properties(net/telemetry/self.cc PROPERTIES COMPILE_DEFINITIONS BRAID_VERSION="${PROJECT_VERSION}")
target_link_libraries(braid_engine PUBLIC braid_cuda braid_placement)

# Put, get and signal, on the engine's connections.
add_library(braid_rma STATIC net/rma/group.cc net/rma/link.cc net/rma/origin.cc net/rma/target.cc)
target_link_libraries(braid_rma PUBLIC braid_engine)

# This needs the kernel's tcp.h, which cannot share a translation unit with glibc's.
add_library(braid_tcp_info OBJECT net/transport/tcp/tcp_info.cc)
target_link_libraries(braid_tcp_info PRIVATE braid_common)

# The engine's files that every message passes through.
add_library(braid_message_path OBJECT
  net/comm.cc
  net/send_comm.cc
  net/recv_comm.cc
  net/tx/scheduler.cc
  net/tx/tx_queue.cc
  net/cc/congestion_window.cc
  net/cc/credit_scheduler.cc
  net/cc/lane_balancer.cc
  net/cc/rail_load.cc
  net/cc/rate_estimator.cc
  net/transport/verbs/completion_queue.cc
  net/transport/verbs/transport.cc
)
target_link_libraries(braid_message_path PRIVATE braid_common)
target_link_libraries(braid_engine PRIVATE braid_message_path braid_tcp_info)

# Optimised together with NCCL's data calls, `flatten` makes one function of each, less what is marked `noinline`. The
# objects also hold plain code, for an archiver or linker that knows nothing of that.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_BUILD_TYPE STREQUAL "Release")
  target_compile_options(braid_message_path PRIVATE -flto=auto -ffat-lto-objects)
  set_source_files_properties(abi/net_calls.cc PROPERTIES COMPILE_OPTIONS "-flto=auto;-ffat-lto-objects")
endif()

# `braid tune` links these too, with its own answers to abi/tuner_calls.h.
add_library(braid_tuner_tables OBJECT abi/tuner_tables.cc)
target_link_libraries(braid_tuner_tables PUBLIC braid_tuner nccl_abi)

add_library(braid_tables OBJECT
  abi/encryption.cc abi/env_tables.cc abi/net_calls.cc abi/net_tables.cc abi/process.cc abi/process_tuning.cc
  abi/profiler_events.cc abi/rma_comm.cc abi/rma_tables.cc abi/tuner_calls.cc)
target_link_libraries(braid_tables PUBLIC braid_rma braid_tuner nccl_abi)

# Net, Rma, Tuner and Env each list the versions of that table to export, and Also names other symbols.
function(add_plugin target folder)
  cmake_parse_arguments(PARSE_ARGV 2 versions "" "" "Net;Rma;Tuner;Env;Also")
  set(symbols ${versions_Also})
  foreach(kind Net Rma Tuner Env)
    list(TRANSFORM versions_${kind} PREPEND nccl${kind}Plugin_v OUTPUT_VARIABLE tables)
    list(APPEND symbols ${tables})
  endforeach()
  set(script ${CMAKE_CURRENT_BINARY_DIR}/${target}.map)
  file(CONFIGURE OUTPUT ${script} CONTENT "{ global: ${symbols}; local: *; };\n")

  add_library(${target} MODULE)
  target_link_libraries(${target} PRIVATE braid_tables braid_tuner_tables)
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME nccl-net-braid LIBRARY_OUTPUT_DIRECTORY ${folder} LINK_DEPENDS ${script})
  # NCCL closes and reopens plugins, and the engine's threads must outlive that.
  target_link_options(${target} PRIVATE LINKER:--version-script=${script} LINKER:-z,nodelete)
  if(NOT BRAID_SANITIZE)
    target_link_options(${target} PRIVATE -static-libstdc++ -static-libgcc LINKER:-z,defs LINKER:--gc-sections)
  endif()

  # NCCL looks for each kind of plugin under a name of its own. Through links, all are one library with one state.
  foreach(kind Tuner Env)
    string(TOLOWER libnccl-${kind}-braid.so name)
    if(versions_${kind})
      add_custom_command(TARGET ${target} POST_BUILD BYPRODUCTS ${folder}/${name}
                         COMMAND ${CMAKE_COMMAND} -E create_symlink $<TARGET_FILE_NAME:${target}> ${folder}/${name})
    endif()
  endforeach()
endfunction()

set(BRAID_TUNER_VERSIONS "2;3;4;5;6" CACHE STRING "The ncclTuner versions that the plugin exports")

add_plugin(nccl-net-braid ${PROJECT_BINARY_DIR} Net ${BRAID_NET_VERSIONS} Rma 14 15 16 17
           Tuner ${BRAID_TUNER_VERSIONS} Env 1 2 Also braidOneSided_v1)
if(BUILD_TESTING)
  add_plugin(nccl-net-braid-v8 ${PROJECT_BINARY_DIR}/v8-only Net 8 Tuner 2 3)
endif()
