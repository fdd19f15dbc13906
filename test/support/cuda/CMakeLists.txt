add_library(fakecuda SHARED controls.cc driver.cc kernels.cc machine.cc stream.cc)
target_include_directories(fakecuda PUBLIC include PRIVATE ${PROJECT_SOURCE_DIR}/plugin ${PROJECT_SOURCE_DIR}/include)
set_target_properties(fakecuda PROPERTIES
  OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/fakecuda)
target_link_options(fakecuda PRIVATE LINKER:-z,nodelete)
target_link_libraries(fakecuda PRIVATE Threads::Threads)
if(BRAID_SANITIZE) # its kernels go through megabytes a byte at a time
  target_compile_options(fakecuda PRIVATE -O1)
endif()
