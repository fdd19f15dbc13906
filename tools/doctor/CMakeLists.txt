add_library(braid_doctor STATIC
  agent.cc blame.cc cluster.cc comparison.cc doctor.cc errand.cc finding.cc json_report.cc limit_checks.cc
  link_checker.cc nccl_checks.cc panel.cc pci_checks.cc plugin_checks.cc prober.cc rail_checks.cc schedule.cc
  settings_checks.cc text_report.cc)
target_link_libraries(braid_doctor PUBLIC braid_ranks PRIVATE braid_driver braid_engine braid_tuner nlohmann_json::nlohmann_json)
