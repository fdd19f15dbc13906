find_package(GTest REQUIRED)
include(GoogleTest)

foreach(suite sim cuda fabric unit tuner bench contract rigs)
  add_subdirectory(${suite})
endforeach()
