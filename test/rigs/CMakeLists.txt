# The adapter patches x86-64 code.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  add_library(nccl-net-stock MODULE stock-nccl.cc)
  target_include_directories(nccl-net-stock PRIVATE ..)
  target_link_libraries(nccl-net-stock PRIVATE ${CMAKE_DL_LIBS})
  set_target_properties(nccl-net-stock PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endif()

find_package(Python3 3.10 COMPONENTS Interpreter)
foreach(module rigs.test_session rigs.test_figures gpu.test_verdicts)
  if(Python3_FOUND)
    add_test(NAME ${module} COMMAND Python3::Interpreter -B -m unittest ${module}
             WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/test)
  else()
    add_test(NAME ${module} COMMAND sh -c "echo needs Python 3.10 or later; exit 77")
  endif()
  set_tests_properties(${module} PROPERTIES LABELS scripts SKIP_RETURN_CODE 77)
endforeach()
