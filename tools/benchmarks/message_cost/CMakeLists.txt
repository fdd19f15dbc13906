# Sanitizers have their own clock_gettime, and their costs are of no interest.
if(BRAID_SANITIZE)
  return()
endif()

add_executable(message-cost instant_verbs.cc main.cc)
target_include_directories(message-cost PRIVATE ${PROJECT_SOURCE_DIR}/test ${PROJECT_SOURCE_DIR}/plugin)
target_link_libraries(message-cost PRIVATE nccl_abi Threads::Threads ${CMAKE_DL_LIBS})
# With no C++ library loaded, NCCL gets the one that it was built for.
target_link_options(message-cost PRIVATE -static-libstdc++ -static-libgcc LINKER:-soname,libibverbs.so.1
  LINKER:--export-dynamic-symbol=ibv_* LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(message-cost PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_test(NAME cost.MovesMessages COMMAND message-cost braid $<TARGET_FILE:nccl-net-braid> count 128 8)
add_test(NAME cost.HoldsCompletions COMMAND message-cost braid $<TARGET_FILE:nccl-net-braid> idle-send 128 8)
set_tests_properties(cost.MovesMessages cost.HoldsCompletions PROPERTIES LABELS bench TIMEOUT 60)
