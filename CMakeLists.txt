cmake_minimum_required(VERSION 3.24)
project(fastfs LANGUAGES CXX)

option(FASTFS_SANITIZE "Build with AddressSanitizer and UBSan" OFF)
option(FASTFS_CUDA "Build the CUDA sampler if nvcc is found" ON)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
find_package(OpenMP COMPONENTS CXX)

# No -march and no -ffast-math: csrc/cpu/target.h selects instruction sets, and NaN must stay NaN.
add_library(options INTERFACE)
target_include_directories(options INTERFACE csrc)
target_compile_options(options INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wno-psabi;-ffp-contract=off;-fno-math-errno>")
if(FASTFS_SANITIZE)  # unoptimised, as unrolled and instrumented tiles take minutes to compile
  set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
  target_compile_options(options INTERFACE "$<$<COMPILE_LANGUAGE:CXX>:${sanitizers};-O0;-g1>")
  target_link_options(options INTERFACE ${sanitizers})
endif()

pybind11_add_module(_native NO_EXTRAS csrc/module.cpp csrc/cpu/isa.cpp csrc/cpu/threads.cpp)
target_link_libraries(_native PRIVATE options)
set_source_files_properties(csrc/module.cpp PROPERTIES COMPILE_OPTIONS -O1)  # quicker to build
if(OpenMP_CXX_FOUND)
  target_link_libraries(_native PRIVATE OpenMP::OpenMP_CXX)
else()
  message(WARNING "This compiler has no OpenMP, so the kernels will run on one thread.")
endif()

set(isas baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND isas avx2 avx512)
  target_compile_definitions(options INTERFACE FASTFS_X86)
endif()

set(kernels combine dots product ridge path pool attention bilstm bilstm_backward signal gather draw
  episodes limits signature_steps signature_scores heads)
list(APPEND kernels ridge_head distance_head distance_head_backward loo padded_pool)
list(TRANSFORM kernels REPLACE ".+" "csrc/cpu/\\0.cpp")
if(NOT FASTFS_SANITIZE)  # vectorised by hand, so -O3 would only take longer to compile it
  set_source_files_properties(csrc/cpu/heads.cpp PROPERTIES COMPILE_OPTIONS -O2)
endif()
foreach(isa IN LISTS isas)
  add_library(kernels_${isa} OBJECT ${kernels})
  target_compile_definitions(kernels_${isa} PRIVATE FASTFS_ISA=${isa} FASTFS_ISA_${isa})
  target_link_libraries(kernels_${isa} PRIVATE options)
  target_link_libraries(_native PRIVATE kernels_${isa})
endforeach()
include(csrc/encoder/encoder.cmake)

if(FASTFS_CUDA)
  include(CheckLanguage)
  check_language(CUDA)
  if(CMAKE_CUDA_COMPILER)
    enable_language(CUDA)
  endif()
endif()
if(CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 11.8)  # the first with sm_90
  target_sources(_native PRIVATE csrc/cuda/draw.cu)
  target_compile_definitions(_native PRIVATE FASTFS_CUDA)
  # Code for A100 and H100, and PTX for later GPUs. A static runtime opens the driver on first
  # use, so the module imports without one.
  set_target_properties(_native PROPERTIES CUDA_ARCHITECTURES "80-real;90"
    CUDA_RUNTIME_LIBRARY Static CUDA_STANDARD 17 CUDA_VISIBILITY_PRESET hidden)
endif()
