# toml++ is used as headers alone, so that the plugin needs only glibc to load.
find_path(TOML_INCLUDE toml++/toml.h DOC "toml++'s headers (libtomlplusplus-dev)" REQUIRED)

set(embedded "")
foreach(name tcp h100 b200)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS profiles/${name}.toml)
  file(READ profiles/${name}.toml hex HEX)
  string(REGEX REPLACE ".." "\\\\x\\0" escaped "${hex}")
  string(APPEND embedded "{\"${name}\", \"${escaped}\"},\n")
endforeach()
file(CONFIGURE OUTPUT embedded_profiles.inc CONTENT "@embedded@" @ONLY)

add_library(braid_tuner STATIC
  builtin_profiles.cc
  choice.cc
  csv.cc
  curve.cc
  model.cc
  profile_file.cc
  profile_writer.cc
  rules.cc
  shape.cc
  tuner.cc
  tuning.cc
)
target_include_directories(braid_tuner SYSTEM PRIVATE ${TOML_INCLUDE} ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(braid_tuner PUBLIC braid_common)
# A fused multiply-add rounds differently, and ranks on different CPUs must choose alike.
target_compile_options(braid_tuner PRIVATE -ffp-contract=off)
