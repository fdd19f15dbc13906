add_library(fake_collective_gpu SHARED fake_cuda.cc threaded_nccl.cc)
target_include_directories(fake_collective_gpu PRIVATE ${PROJECT_SOURCE_DIR}/plugin ${PROJECT_SOURCE_DIR}/include)
target_link_options(fake_collective_gpu PRIVATE LINKER:-Bsymbolic-functions) # as NCCL, it never calls itself through hooks
set_target_properties(fake_collective_gpu PROPERTIES
  OUTPUT_NAME cuda SUFFIX .so.1 LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/threaded)
if(BRAID_SANITIZE) # it goes through megabytes a byte at a time
  target_compile_options(fake_collective_gpu PRIVATE -O1)
endif()

add_library(fake_gpu MODULE timed_nccl.cc)
target_link_libraries(fake_gpu PRIVATE nccl_abi ${CMAKE_DL_LIBS})
set_target_properties(fake_gpu PROPERTIES
  OUTPUT_NAME cuda SUFFIX .so.1 LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/timed)
