# The sentence encoder. Its hot loops are unrolled by hand, so one unit at -O2 loses no speed and
# compiles sooner.
foreach(isa IN LISTS isas)
  add_library(encoder_${isa} OBJECT csrc/encoder/linear.cpp csrc/encoder/model.cpp)
  set_target_properties(encoder_${isa} PROPERTIES UNITY_BUILD ON)
  target_compile_definitions(encoder_${isa} PRIVATE FASTFS_ISA=${isa} FASTFS_ISA_${isa})
  target_compile_options(encoder_${isa} PRIVATE -O2)  # the sanitizers' -O0 comes after it
  target_link_libraries(encoder_${isa} PRIVATE options)
  target_link_libraries(_native PRIVATE encoder_${isa})
endforeach()

# On Arm, GCC would move a tile's loads up before it assigns registers, and then spill the sums.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64" AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  target_compile_options(encoder_baseline PRIVATE -fno-schedule-insns)
endif()

if(avx2 IN_LIST isas)  # binutils knows AVX-VNNI from 2.36 on
  include(CheckCXXSourceCompiles)
  check_cxx_source_compiles(
    "int main() { asm(\"%{vex%} vpdpbusd %%ymm0, %%ymm0, %%ymm0\" :); }" FASTFS_ASSEMBLES_VNNI)
  if(FASTFS_ASSEMBLES_VNNI)
    target_compile_definitions(options INTERFACE FASTFS_VNNI)
  endif()
endif()
