set(fuzz_targets messages handshake tcp verbs profile rules counters snapshots traces incidents launch msccl chakra)

find_package(nlohmann_json REQUIRED)

if(BRAID_FUZZ)
  set(program braid-fuzz)
  add_executable(${program} fuzzer_main.cc)
  target_link_options(${program} PRIVATE -fsanitize=fuzzer)
  set_target_properties(${program} PROPERTIES UNITY_BUILD OFF RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  # The simulator's paths are of no interest.
  target_compile_options(simverbs PRIVATE -O1 -fno-sanitize=all)
  target_compile_options(simverbs_board PRIVATE -O1 -fno-sanitize=all)
else()
  set(program fuzz-replay)
  add_executable(${program} replay_main.cc)
  target_compile_options(${program} PRIVATE -O0)
  foreach(target IN LISTS fuzz_targets)
    file(GLOB findings CONFIGURE_DEPENDS findings/${target}-*)
    add_test(NAME fuzz.${target} COMMAND ${program} ${target} ${findings})
    set_tests_properties(fuzz.${target} PROPERTIES LABELS fuzz TIMEOUT 120)
  endforeach()
endif()

target_sources(${program} PRIVATE
  frames.cc handshake.cc incident_files.cc launch_files.cc messages.cc schedule_files.cc switchboard.cc target.cc tcp_frames.cc
  tuner_files.cc verbs_frames.cc watch_files.cc)
target_include_directories(${program} PRIVATE ../unit)
target_compile_definitions(${program} PRIVATE SIMVERBS_LIBRARY="$<TARGET_SONAME_FILE_NAME:simverbs>")
target_link_libraries(${program} PRIVATE
  braid_bench braid_engine braid_report braid_top braid_trace braid_tuner simverbs nlohmann_json::nlohmann_json)
foreach(call socket bind listen connect accept4 getsockname getpeername send)
  target_link_options(${program} PRIVATE LINKER:--wrap=${call})
endforeach()
