add_library(braid_tuner STATIC choice.cc model.cc profile_file.cc rules.cc shape.cc tuner.cc tuning.cc)
target_link_libraries(braid_tuner PUBLIC braid_base)
# A fused multiply-add rounds differently, and ranks on different CPUs must choose alike.
target_compile_options(braid_tuner PRIVATE -ffp-contract=off)
