# pugixml is linked statically where it can be, so that the libraries need only glibc to load.
find_path(PUGIXML_INCLUDE pugixml.hpp DOC "pugixml's headers (libpugixml-dev)" REQUIRED)
find_library(PUGIXML_LIBRARY NAMES libpugixml.a pugixml DOC "pugixml's library (libpugixml-dev)" REQUIRED)
find_path(PROTOZERO_INCLUDE protozero/pbf_message.hpp DOC "protozero's headers (libprotozero-dev)" REQUIRED)

# All that needs no GPU.
add_library(braid_schedules STATIC
  builtin.cc
  chakra_reader.cc
  chakra_records.cc
  chakra_writer.cc
  checker.cc
  contents.cc
  executor.cc
  formats.cc
  msccl_reader.cc
  msccl_writer.cc
  order.cc
  partitions.cc
  policy.cc
  precedence.cc
  races.cc
  registry.cc
  routine.cc
  schedule.cc
  selector.cc
)
target_include_directories(braid_schedules SYSTEM PRIVATE ${PUGIXML_INCLUDE} ${PROTOZERO_INCLUDE})
target_link_libraries(braid_schedules PUBLIC braid_tuner PRIVATE ${PUGIXML_LIBRARY})

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS device/kernels.ptx)
file(READ device/kernels.ptx ptx)
file(CONFIGURE OUTPUT kernels_ptx.inc CONTENT "R\"ptx(@ptx@)ptx\"\n" @ONLY)

add_library(braid_collectives OBJECT
  api.cc
  attachment.cc
  communicator.cc
  cuda.cc
  group.cc
  hooks.cc
  kernels.cc
  library_log.cc
  lookup.cc
  nccl_library.cc
  offload.cc
  rebind.cc
  roll_call.cc
  roster.cc
  lineage.cc
  router.cc
  runtime.cc
  servant.cc
  stream_order.cc
)
target_compile_definitions(braid_collectives PRIVATE BRAID_VERSION="${PROJECT_VERSION}")
target_include_directories(braid_collectives SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(braid_collectives PUBLIC braid_schedules braid_cuda braid_offload)
set_source_files_properties(lookup.cc preload.cc PROPERTIES COMPILE_OPTIONS "-O2;-fno-sanitize=all")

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

add_library(braid-shim MODULE preload.cc)
export_only(braid-shim "braid*;nccl*;dlsym")
