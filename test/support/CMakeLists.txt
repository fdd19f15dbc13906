foreach(folder simverbs cuda nccl)
  add_subdirectory(${folder})
endforeach()

add_library(nccl-net-faulty MODULE faulty_plugin.cc)
target_link_libraries(nccl-net-faulty PRIVATE braid_common nccl_abi ${CMAKE_DL_LIBS})

foreach(module test_session test_contest)
  add_python_test(rigs.${module} scripts -m unittest support.rigs.${module})
endforeach()
