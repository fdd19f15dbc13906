add_executable(tcp-limit tcp_limit.cc)
target_include_directories(tcp-limit PRIVATE ${PROJECT_SOURCE_DIR}/plugin)
target_link_libraries(tcp-limit PRIVATE Threads::Threads)
add_library(flow-cap MODULE flow_cap.cc)
set_target_properties(tcp-limit flow-cap PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
                                                    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

foreach(module test_verdicts test_speed)
  add_python_test(gpu.${module} scripts -m unittest e2e.gpu.${module})
endforeach()

if(NOT BRAID_SANITIZE)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/test/*.cu
       ${PROJECT_SOURCE_DIR}/docs/*.cu ${PROJECT_SOURCE_DIR}/plugin/*.cu ${PROJECT_SOURCE_DIR}/tools/*.cu)
  foreach(source IN LISTS sources)
    cmake_path(GET source STEM name)
    add_test(NAME cuda.Compiles.${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/compile ${PROJECT_SOURCE_DIR}/${source})
    set_tests_properties(cuda.Compiles.${name} PROPERTIES LABELS nvcc SKIP_RETURN_CODE 77)
  endforeach()
endif()

# For `./dev gpu`, which asks for them by name. They need CUDA's compiler, and the example NCCL and MPI too.
function(add_cuda_program name source)
  set(program ${PROJECT_BINARY_DIR}/${name})
  add_custom_command(OUTPUT ${program} DEPENDS ${source} braid-library DEPFILE ${name}.d
    COMMAND nvcc -std=c++20 -O2 -arch=sm_80 -gencode=arch=compute_90,code=sm_90 -Werror all-warnings -MD -MF ${name}.d
            -I${PROJECT_SOURCE_DIR}/include -I${PROJECT_SOURCE_DIR}/plugin ${source} -o ${program} ${ARGN} VERBATIM)
  add_custom_target(build-${name} DEPENDS ${program})
endfunction()
add_cuda_program(trigger-job ${CMAKE_CURRENT_SOURCE_DIR}/trigger_job.cu)
add_cuda_program(moe-dispatch ${PROJECT_SOURCE_DIR}/docs/examples/moe_dispatch.cu
                 -ccbin mpicxx -DOMPI_SKIP_MPICXX -L${PROJECT_BINARY_DIR} -lbraid -lnccl)
add_cuda_program(window-job ${CMAKE_CURRENT_SOURCE_DIR}/window_job.cu -I${PROJECT_SOURCE_DIR}/ext-headers -lcuda)
set(BRAID_NCCL_HOME /usr CACHE PATH "Has include and lib of NCCL 2.30.7 or later, for signal-job")
add_cuda_program(signal-job ${CMAKE_CURRENT_SOURCE_DIR}/signal_job.cu -ccbin mpicxx -DOMPI_SKIP_MPICXX
                 --expt-relaxed-constexpr -I${BRAID_NCCL_HOME}/include -L${BRAID_NCCL_HOME}/lib -l:libnccl.so.2)
