foreach(folder collectives gpu package released)
  add_subdirectory(${folder})
endforeach()

set(here ${CMAKE_CURRENT_SOURCE_DIR})
set(rigs ${PROJECT_SOURCE_DIR}/test/support/rigs)
set(braid $<TARGET_FILE:braid>)

set(plugins ${PROJECT_BINARY_DIR}/libnccl-net-braid.so $<TARGET_FILE:nccl-net-faulty>)
foreach(suite Runs Faults Launched OpenMpi)
  add_python_test(BenchCommand.${suite} bench ${here}/bench_command.py ${braid} ${plugins} ${suite})
endforeach()
foreach(suite Launchers Faults OpenMpi)
  add_hosts_test(BenchHosts.${suite} bench 4 max ${here}/bench_on_hosts.py ${braid} ${plugins} ${suite})
endforeach()

add_hosts_test(SoundPaths.DeepQueues failover 6 "20mbit 20mbit" ${here}/sound_paths.py ${braid} DeepQueues)
add_hosts_test(SoundPaths.DistantRail failover 2 "100mbit 100mbit" ${here}/sound_paths.py ${braid} DistantRail)

foreach(suite OneSubnet UselessInterfaces FaultsAtTheStart)
  add_hosts_test(RealNetworks.${suite} failover 1 max ${here}/real_networks.py ${braid} ${suite})
endforeach()

foreach(suite Explain Tune)
  add_python_test(TunerCommand.${suite} tuner ${here}/tuner_commands.py ${braid} $<TARGET_FILE:timed-nccl> ${suite})
endforeach()

foreach(suite Plan Bench)
  add_python_test(collective.Command.${suite} collective ${here}/plan_command.py ${braid} ${suite})
endforeach()

foreach(suite OneHost SimulatedCluster)
  add_python_test(doctor.Command.${suite} doctor ${here}/doctor_command.py ${braid} ${suite})
endforeach()
add_hosts_test(doctor.Command.OnHosts doctor 4 "20mbit 20mbit 20mbit" ${here}/doctor_command.py ${braid} OnHosts)

foreach(suite Top Terminal Trace)
  add_python_test(watch.Command.${suite} watch ${here}/watch_commands.py ${braid} ${suite})
endforeach()
add_hosts_test(watch.Command.OnHosts watch 2 "200mbit 200mbit" ${here}/watch_commands.py ${braid} OnHosts)

add_python_test(watch.Monitoring scripts ${here}/monitoring.py ${PROJECT_BINARY_DIR})

foreach(suite OneHost Records)
  add_python_test(report.Command.${suite} watch ${here}/report_command.py ${braid} ${suite})
endforeach()
add_hosts_test(report.Command.OnHosts watch 3 "200mbit 200mbit" ${here}/report_command.py ${braid} OnHosts)

set(offload ${here}/offload_command.py ${PROJECT_BINARY_DIR})
if(BRAID_SANITIZE)
  set(python_rig env SANITIZED=1)
endif()
foreach(suite Tcp SimulatedVerbs)
  add_python_test(offload.Command.${suite} offload ${offload} ${suite})
endforeach()
unset(python_rig)
if(NOT BRAID_SANITIZE)
  add_hosts_test(offload.Command.RailLost offload 3 "max max" ${offload} RailLost)
endif()

# Each rig is set up once for all its drills. Sanitized programs are too slow for the VM.
if(Python3_FOUND)
  execute_process(COMMAND ${Python3_EXECUTABLE} -c "import sys; print(sys.executable, end='')" OUTPUT_VARIABLE python)
  set(drill env PYTHON=${python} ${here}/failover/drill --build ${PROJECT_BINARY_DIR})
  set(in_vm ${rigs}/run-in-vm ${here}/soft-roce-tests ${PROJECT_BINARY_DIR} ${python})
else()
  set(drill sh -c [[echo needs Python 3.10 or later && exit 77]])
  set(in_vm ${drill})
endif()
add_test(NAME failover.hosts COMMAND ${rigs}/hosts 2 "200mbit 200mbit 200mbit" ${drill} hosts)
set_tests_properties(failover.hosts PROPERTIES LABELS "failover;hosts" SKIP_RETURN_CODE 77 PROCESSORS 2)
if(NOT BRAID_SANITIZE)
  add_test(NAME soft_roce COMMAND ${in_vm})
  set_tests_properties(soft_roce PROPERTIES LABELS "contract;offload;failover;vm" SKIP_RETURN_CODE 77 RUN_SERIAL ON
                                            TIMEOUT 900 ENVIRONMENT VM_TIMEOUT=840)
endif()

# It tests scripts, which a sanitized braid would only slow down.
if(NOT BRAID_SANITIZE)
  add_python_test(checklist scripts ${here}/checklist/end_to_end.py ${PROJECT_BINARY_DIR})
  set_tests_properties(checklist PROPERTIES PROCESSORS 2)
endif()
