add_library(threaded-nccl SHARED threaded_nccl.cc)
target_link_libraries(threaded-nccl PRIVATE fakecuda)
target_link_options(threaded-nccl PRIVATE LINKER:-Bsymbolic-functions) # as NCCL, it never calls itself through hooks
if(BRAID_SANITIZE) # it goes through megabytes a byte at a time
  target_compile_options(threaded-nccl PRIVATE -O1)
endif()

add_library(timed-nccl MODULE timed_nccl.cc)
target_link_libraries(timed-nccl PRIVATE braid_common braid_net_client fakecuda nccl_abi ${CMAKE_DL_LIBS})

set_target_properties(threaded-nccl timed-nccl PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/fakecuda)

add_library(nccl-with-tls MODULE encrypting_nccl.cc)
target_compile_definitions(nccl-with-tls PRIVATE TEXT="nccl-psk-v1")
add_library(nccl-without-tls MODULE encrypting_nccl.cc)
target_compile_definitions(nccl-without-tls PRIVATE TEXT="built without TLS")
# Braid reads all of their constants, and so what a sanitizer would put between those.
foreach(target nccl-with-tls nccl-without-tls)
  target_compile_options(${target} PRIVATE -fno-sanitize=all)
endforeach()
