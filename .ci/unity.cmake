# Given as CMAKE_PROJECT_INCLUDE, this compiles each target's files together, which halves the time of a sanitizer
# build. ./dev lists a target in BRAID_NO_UNITY when that fails, usually because two files use one private name.
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 12)
add_compile_options(-w) # the plain build reports the real warnings

function(compile_separately)
  foreach(target IN LISTS BRAID_NO_UNITY)
    if(TARGET ${target})
      set_target_properties(${target} PROPERTIES UNITY_BUILD OFF)
    endif()
  endforeach()
endfunction()
cmake_language(DEFER CALL compile_separately)
