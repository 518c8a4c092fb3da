// Code between FASTFS_ISA_BEGIN and FASTFS_ISA_END is compiled for one instruction set, in its
// namespace. Everything that the sets share is included here first: an inline function compiled
// for AVX-512 under a common name could be the copy that the linker gives to all of them.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <type_traits>
#include <utility>
#include <vector>

#include "cpu/memory.h"
#include "cpu/ragged.h"
#include "cpu/settings.h"
#include "cpu/threads.h"
#include "draw.h"

#if defined(FASTFS_ISA_avx512)
#define FASTFS_TARGET "avx512f,avx512dq,avx512vl,avx512bw,avx2,fma,f16c"
#elif defined(FASTFS_ISA_avx2)
#define FASTFS_TARGET "avx2,fma,f16c"
#elif defined(__aarch64__)  // whose baseline has NEON
#include <arm_neon.h>
#define FASTFS_NEON
#endif

#define FASTFS_PRAGMA_TEXT(text) _Pragma(#text)
#define FASTFS_PRAGMA(text) FASTFS_PRAGMA_TEXT(text)

#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"  // false alarms from GCC 12's intrinsics
#endif

// clang-format off
#ifndef FASTFS_TARGET
#define FASTFS_ISA_BEGIN namespace fastfs::FASTFS_ISA {
#define FASTFS_ISA_END }
#elif defined(__clang__)
#include <immintrin.h>
#define FASTFS_ISA_BEGIN                                                                        \
  FASTFS_PRAGMA(clang attribute push(__attribute__((target(FASTFS_TARGET))), apply_to = function)) \
  namespace fastfs::FASTFS_ISA {
#define FASTFS_ISA_END } FASTFS_PRAGMA(clang attribute pop)
#else
#include <immintrin.h>
#define FASTFS_ISA_BEGIN                                                   \
  FASTFS_PRAGMA(GCC push_options) FASTFS_PRAGMA(GCC target(FASTFS_TARGET)) \
  namespace fastfs::FASTFS_ISA {
#define FASTFS_ISA_END } FASTFS_PRAGMA(GCC pop_options)
#endif
// clang-format on

#define FASTFS_INLINE __attribute__((always_inline)) inline
// Loops over a register tile must unroll, or the tile lives in memory.
#define FASTFS_UNROLL _Pragma("GCC unroll 32")
// Calls the double form of a kernel if `array` holds doubles, and else the float form.
#define FASTFS_BY_DTYPE(array, kernel, ...) \
  ((array).itemsize == 8 ? kernel<double>(__VA_ARGS__) : kernel<float>(__VA_ARGS__))
