find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

add_library(braid_cli_shared STATIC
  shared/chart.cc shared/files.cc shared/installation.cc shared/nccl_conf.cc shared/process.cc shared/svg.cc
  shared/text.cc)
file(RELATIVE_PATH plugin_from_command ${CMAKE_INSTALL_FULL_BINDIR} ${BRAID_INSTALL_FULL_PLUGINDIR})
set_source_files_properties(shared/installation.cc PROPERTIES
  COMPILE_DEFINITIONS BRAID_PLUGIN_FROM_COMMAND="${plugin_from_command}")
target_include_directories(braid_cli_shared PUBLIC ..)
target_compile_definitions(braid_cli_shared PUBLIC BRAID_VERSION="${PROJECT_VERSION}")
target_link_libraries(braid_cli_shared PUBLIC braid_common)

add_library(braid_env STATIC env/changes.cc run/run.cc)
target_link_libraries(braid_env PUBLIC braid_cli_shared PRIVATE braid_tuner nlohmann_json::nlohmann_json)

add_library(braid_ranks STATIC ranks/coordinator.cc ranks/launcher.cc ranks/message_socket.cc ranks/rendezvous.cc)
target_link_libraries(braid_ranks PUBLIC braid_cli_shared)

add_library(braid_plan STATIC explain/library.cc plan/drawing.cc plan/plan.cc plan/source.cc)
target_link_libraries(braid_plan PUBLIC braid_cli_shared braid_schedules PRIVATE nlohmann_json::nlohmann_json)

add_library(braid_bench STATIC
  bench/bench.cc bench/coordinator_client.cc bench/host_agent.cc bench/hosts.cc bench/offload_exchanger.cc
  bench/one_sided_exchanger.cc bench/options.cc bench/plan.cc bench/plot.cc bench/plugin_setup.cc
  bench/proxy_exchanger.cc bench/rank.cc bench/rank_group.cc bench/remote_hosts.cc bench/report.cc
  bench/schedule.cc bench/spread.cc bench/stress.cc)
# Header-only libraries, so that the command runs on any machine with glibc and libstdc++.
target_link_libraries(braid_bench
  PUBLIC braid_net_client braid_offload braid_plan braid_ranks PRIVATE nlohmann_json::nlohmann_json)

add_library(braid_measure STATIC
  measure/collectives.cc measure/comparison.cc measure/gpu.cc measure/job.cc measure/nccl.cc measure/nccl_testbed.cc
  measure/network_use.cc measure/rank.cc measure/sampling.cc measure/values.cc)
target_include_directories(braid_measure PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(braid_measure PUBLIC braid_ranks braid_tuner PRIVATE braid_env braid_top)

add_library(braid_tune STATIC
  explain/explanation.cc explain/report.cc tune/check.cc tune/fit.cc tune/gain.cc tune/plot.cc tune/survey.cc
  tune/tune.cc)
target_link_libraries(braid_tune PUBLIC braid_measure PRIVATE nlohmann_json::nlohmann_json)

add_library(braid_check STATIC check/check.cc check/findings.cc)
target_link_libraries(braid_check PUBLIC braid_measure PRIVATE braid_env)

add_library(braid_top STATIC
  top/counters.cc top/frame.cc top/history.cc top/metrics.cc top/nic_counters.cc top/sampler.cc top/sections.cc
  top/segment.cc top/snapshot_json.cc top/table.cc top/terminal.cc top/top.cc top/waits.cc)
target_link_libraries(braid_top PUBLIC braid_cli_shared PRIVATE nlohmann_json::nlohmann_json)

add_library(braid_report STATIC report/outages.cc report/records.cc report/report.cc report/verdict.cc)
target_link_libraries(braid_report PUBLIC braid_top PRIVATE nlohmann_json::nlohmann_json)

add_library(braid_trace STATIC
  trace/clocks.cc trace/perfetto.cc trace/summary.cc trace/timeline.cc trace/trace.cc trace/trace_file.cc
  trace/waits.cc)
target_link_libraries(braid_trace PUBLIC braid_cli_shared PRIVATE nlohmann_json::nlohmann_json)

add_library(braid_doctor STATIC
  doctor/agent.cc doctor/cluster.cc doctor/comparison.cc doctor/diagnosis.cc doctor/doctor.cc doctor/finding.cc
  doctor/json_report.cc doctor/limit_checks.cc doctor/link_checker.cc doctor/link_survey.cc doctor/nccl_checks.cc
  doctor/pci_checks.cc doctor/plugin_checks.cc doctor/prober.cc doctor/rail_checks.cc doctor/settings_checks.cc
  doctor/subprocess.cc doctor/text_report.cc)
target_link_libraries(braid_doctor
  PUBLIC braid_ranks PRIVATE braid_net_client braid_engine braid_tuner nlohmann_json::nlohmann_json)

add_executable(braid main.cc measure/forcing.cc)
target_link_libraries(braid PRIVATE
  braid_bench braid_check braid_doctor braid_env braid_plan braid_report braid_top braid_trace braid_tune
  braid_tuner_tables CLI11::CLI11)
# Under `braid tune`, NCCL finds its tuner in the command itself.
target_link_options(braid PRIVATE LINKER:--export-dynamic-symbol=ncclTunerPlugin_v*)
set_target_properties(braid PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# These spend their time waiting, so optimising them further would only slow the build.
foreach(target braid braid_check braid_doctor braid_env braid_measure braid_plan braid_report braid_top braid_tune)
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-Og>)
endforeach()
