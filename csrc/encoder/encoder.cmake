# The sentence encoder. It joins the targets of the top CMakeLists.txt.
target_sources(_native PRIVATE csrc/encoder/bindings.cpp)
foreach(isa IN LISTS isas)
  target_sources(kernels_${isa} PRIVATE csrc/encoder/linear.cpp csrc/encoder/model.cpp)
endforeach()
set_source_files_properties(csrc/encoder/linear.cpp csrc/encoder/model.cpp PROPERTIES
  COMPILE_OPTIONS $<$<NOT:$<BOOL:${FASTFS_SANITIZE}>>:-O2>)  # the hot loops are unrolled by hand
# Conversions of arguments, whose speed does not matter and which are slow to optimise.
set_source_files_properties(csrc/encoder/bindings.cpp PROPERTIES COMPILE_OPTIONS -O0)

if(avx2 IN_LIST isas)  # binutils knows AVX-VNNI from 2.36 on
  include(CheckCXXSourceCompiles)
  check_cxx_source_compiles(
    "int main() { asm(\"%{vex%} vpdpbusd %%ymm0, %%ymm0, %%ymm0\" :); }" FASTFS_ASSEMBLES_VNNI)
  if(FASTFS_ASSEMBLES_VNNI)
    target_compile_definitions(options INTERFACE FASTFS_VNNI)
  endif()
endif()
