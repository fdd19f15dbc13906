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

add_library(braid_collectives STATIC
  communicator.cc
  cuda.cc
  kernel_source.cc
  kernels.cc
  library_log.cc
  nccl_library.cc
  offload.cc
  roll_call.cc
  scratch.cc
  servant.cc
  servant_source.cc
)
target_compile_definitions(braid_collectives PRIVATE BRAID_VERSION="${PROJECT_VERSION}")
target_link_libraries(braid_collectives PUBLIC braid_schedules braid_cuda braid_offload)

function(export_only target pattern)
  set(script ${CMAKE_CURRENT_BINARY_DIR}/${target}.map)
  file(CONFIGURE OUTPUT ${script} CONTENT "{ global: ${pattern}; local: *; };\n")
  target_link_libraries(${target} PRIVATE braid_collectives)
  set_target_properties(${target} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} LINK_DEPENDS ${script})
  # CUDA calls back into it when a graph is destroyed.
  target_link_options(${target} PRIVATE LINKER:--version-script=${script} LINKER:-z,nodelete)
  if(NOT BRAID_SANITIZE)
    target_link_options(${target} PRIVATE -static-libstdc++ -static-libgcc LINKER:-z,defs LINKER:--gc-sections)
  endif()
endfunction()

add_library(braid-library SHARED api.cc)
set_target_properties(braid-library PROPERTIES OUTPUT_NAME braid)
target_include_directories(braid-library PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
export_only(braid-library "braid*")

add_library(braid-shim MODULE shim.cc)
export_only(braid-shim "nccl*")
