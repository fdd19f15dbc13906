add_library(braid_driver STATIC driver/plugin.cc)
target_include_directories(braid_driver PUBLIC .)
target_link_libraries(braid_driver PUBLIC nccl_abi Threads::Threads ${CMAKE_DL_LIBS})

find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)

add_library(braid_bench STATIC
  bench/coordinator.cc bench/launcher.cc bench/link.cc bench/options.cc bench/plan.cc bench/proxy.cc bench/rank.cc
  bench/rendezvous.cc bench/report.cc bench/team.cc bench/text.cc bench/wire.cc)
target_compile_definitions(braid_bench PUBLIC BRAID_VERSION="${PROJECT_VERSION}")
# Header-only libraries, so that the command runs on any machine with glibc and libstdc++.
target_link_libraries(braid_bench PUBLIC braid_driver fmt::fmt-header-only PRIVATE nlohmann_json::nlohmann_json)

add_executable(braid main.cc)
target_link_libraries(braid PRIVATE braid_bench CLI11::CLI11)
set_target_properties(braid PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
