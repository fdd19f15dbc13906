# Checks for the compiler and the libraries, and names all that are missing in one error.

if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 12)
  message(FATAL_ERROR "Braid needs g++ 12 or later, not ${CMAKE_CXX_COMPILER_VERSION}. "
                      "Install one, and build afresh with CXX naming it, as in CXX=g++-12.")
endif()

function(find_missing_packages result)
  set(headers spdlog/logger.h fmt/format.h infiniband/verbs.h toml++/toml.h CLI/CLI.hpp nlohmann/json.hpp
              pugixml.hpp protozero/pbf_message.hpp rapidjson/encodedstream.h)
  set(packages libspdlog-dev libfmt-dev libibverbs-dev libtomlplusplus-dev libcli11-dev nlohmann-json3-dev
               libpugixml-dev libprotozero-dev rapidjson-dev)
  # A library counts as found wherever the user has pointed its own variable.
  set(overrides SPDLOG_INCLUDE FMT_INCLUDE VERBS_INCLUDE TOML_INCLUDE CLI11_DIR nlohmann_json_DIR
                PUGIXML_INCLUDE PROTOZERO_INCLUDE RAPIDJSON_INCLUDE)
  set(missing)
  foreach(header package override IN ZIP_LISTS headers packages overrides)
    unset(folder)
    find_path(folder ${header} NO_CACHE)
    if(NOT folder AND NOT ${override})
      list(APPEND missing ${package})
    endif()
  endforeach()
  set(${result} ${missing} PARENT_SCOPE)
endfunction()

# Needs no root and installs nothing: apt checks the packages' signatures, and keeps its lists in `folder`.
function(unpack_from_apt folder)
  find_program(apt apt-get NO_CACHE)
  if(NOT apt)
    return()
  endif()
  list(JOIN ARGN " " names)
  message(STATUS "Fetching the headers of ${names}")
  set(work ${folder}/apt)
  file(MAKE_DIRECTORY ${work}/lists/partial ${work}/cache)
  list(APPEND apt -qq -o Dir::State::Lists=${work}/lists -o Dir::Cache=${work}/cache)
  execute_process(COMMAND ${apt} update)
  execute_process(COMMAND ${apt} download ${ARGN} WORKING_DIRECTORY ${work})
  foreach(package IN LISTS ARGN)
    file(GLOB archive ${work}/${package}_*.deb)
    if(archive)
      execute_process(COMMAND dpkg-deb --extract ${archive} ${folder})
    endif()
  endforeach()
  file(REMOVE_RECURSE ${work})
endfunction()

if(BRAID_FETCH_HEADERS)
  list(APPEND CMAKE_PREFIX_PATH ${PROJECT_BINARY_DIR}/fetched/usr)
endif()
find_missing_packages(missing_packages)
if(missing_packages AND BRAID_FETCH_HEADERS)
  unpack_from_apt(${PROJECT_BINARY_DIR}/fetched ${missing_packages})
  find_missing_packages(missing_packages)
endif()
if(missing_packages)
  list(JOIN missing_packages " " missing_packages)
  message(FATAL_ERROR "Braid needs headers that are not installed. On Debian or Ubuntu, run:\n"
                      "  sudo apt-get install ${missing_packages}\n"
                      "Elsewhere, install their equivalents. With conda, put the environment in CMAKE_PREFIX_PATH after:\n"
                      "  conda install -c conda-forge spdlog fmt rdma-core tomlplusplus cli11 nlohmann_json pugixml"
                      " rapidjson\n"
                      "conda-forge has no protozero, which is only headers: point PROTOZERO_INCLUDE at a copy of them.\n")
endif()
