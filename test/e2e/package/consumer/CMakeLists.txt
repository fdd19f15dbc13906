# A project that uses an installed Braid, and writes down what it finds.
cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES NONE)

find_package(Braid ${WANTED} REQUIRED)
file(GENERATE OUTPUT found CONTENT
  "${Braid_VERSION}\n$<TARGET_FILE:Braid::command>\n$<TARGET_FILE:Braid::plugin>\n${Braid_PLUGIN_DIR}\n")
