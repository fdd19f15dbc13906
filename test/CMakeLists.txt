find_package(GTest REQUIRED)
include(GoogleTest)

foreach(suite sim fabric unit bench contract rigs)
  add_subdirectory(${suite})
endforeach()
