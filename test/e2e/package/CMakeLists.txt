add_python_test(Package.EnvAndRun package ${CMAKE_CURRENT_SOURCE_DIR}/env_and_run.py $<TARGET_FILE:braid>)
if(NOT BRAID_SANITIZE) # nobody installs those, and a plain program could not load them
  add_python_test(Package.Installed package ${CMAKE_CURRENT_SOURCE_DIR}/installed.py ${CMAKE_COMMAND}
                  ${PROJECT_BINARY_DIR} $<TARGET_FILE:plugin-alias>)
  # Never built: it tells clang-tidy how the consumer's C is compiled.
  add_library(consumer-user OBJECT EXCLUDE_FROM_ALL consumer/user.c)
  set_source_files_properties(consumer/user.c PROPERTIES LANGUAGE CXX)
  target_include_directories(consumer-user PRIVATE ${PROJECT_SOURCE_DIR}/include)
endif()
