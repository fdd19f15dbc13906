# The adapter patches x86-64 code.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  add_library(nccl-net-stock MODULE stock-nccl.cc)
  target_link_libraries(nccl-net-stock PRIVATE ${CMAKE_DL_LIBS})
  set_target_properties(nccl-net-stock PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endif()
