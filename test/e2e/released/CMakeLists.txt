if(NOT BRAID_SANITIZE) # Python could not load such a plugin
  add_python_test(released.Files released ${CMAKE_CURRENT_SOURCE_DIR}/stored_files.py $<TARGET_FILE:braid>)
endif()
