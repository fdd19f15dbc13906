add_library(braid_driver STATIC driver/plugin.cc)
target_include_directories(braid_driver PUBLIC .)
target_link_libraries(braid_driver PUBLIC nccl_abi Threads::Threads ${CMAKE_DL_LIBS})

add_subdirectory(cli)
