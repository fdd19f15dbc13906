add_library(fakecuda SHARED controls.cc driver.cc machine.cc)
target_include_directories(fakecuda PUBLIC include)
set_target_properties(fakecuda PROPERTIES
  OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/fakecuda)
target_link_options(fakecuda PRIVATE LINKER:-z,nodelete)
target_link_libraries(fakecuda PRIVATE Threads::Threads)
