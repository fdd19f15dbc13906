add_library(fakecuda SHARED controls.cc driver.cc machine.cc)
target_include_directories(fakecuda PUBLIC include)
set_target_properties(fakecuda PROPERTIES
  OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/fakecuda)
target_link_options(fakecuda PRIVATE LINKER:-z,nodelete)
target_link_libraries(fakecuda PRIVATE Threads::Threads)

add_executable(staging_test staging_test.cc)
# Optimising the tests would take longer than running them.
target_compile_options(staging_test PRIVATE -O0)
target_link_libraries(staging_test PRIVATE braid_engine fakecuda GTest::gmock_main)
gtest_discover_tests(staging_test TEST_PREFIX cuda. DISCOVERY_MODE PRE_TEST PROPERTIES LABELS unit TIMEOUT 120)

if(NOT BRAID_SANITIZE)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ../*.cu ../../docs/*.cu ../../plugin/*.cu ../../tools/*.cu)
  foreach(source IN LISTS sources)
    cmake_path(GET source STEM name)
    add_test(NAME cuda.Compiles.${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/compile ${source})
    set_tests_properties(cuda.Compiles.${name} PROPERTIES LABELS nvcc SKIP_RETURN_CODE 77)
  endforeach()
endif()
