// The multiply-add of each instruction set: all that differs between the forms of a linear layer.
//
// A word is 32 bits: one float, or four bytes of successive inputs. `step` adds to each lane of
// `sums` the products of that lane's activations and weights. After kRun steps at most, `add`
// moves the sums into totals. Steps are in assembly, which keeps each sum in its register and needs
// no code to be compiled for VNNI.
#pragma once

#include "cpu/simd.h"

FASTFS_ISA_BEGIN

using Word = int32_t;
using Words = Vec<Word>;

constexpr int kSlab = 384;  // words of depth that a tile takes in one call

struct Float32 {
  static constexpr int kRun = kSlab;
  static FASTFS_INLINE Words step(Words sums, Words a, Words w) {
#ifdef FASTFS_TARGET
    asm("vfmadd231ps %2, %1, %0" : "+v"(sums) : "v"(a), "v"(w));
    return sums;
#else
    return (Words)fma<float>((Vec<float>)a, (Vec<float>)w, (Vec<float>)sums);
#endif
  }
  static FASTFS_INLINE Words add(Words totals, Words sums) {
    return (Words)((Vec<float>)totals + (Vec<float>)sums);
  }
};

// In the int8 forms, activations are unsigned and weights are signed.

// What VNNI does, in plain arithmetic.
struct Portable {
  static constexpr int kRun = kSlab;
#ifdef FASTFS_TARGET
  __attribute__((noinline))  // it only stands in for the others there, and is slow to compile
#else
  FASTFS_INLINE
#endif
  static Words step(Words sums, Words a, Words w) {
    FASTFS_UNROLL
    for (int shift = 0; shift < 32; shift += 8) {
      sums += (a >> shift & 255) * ((Words)((Vec<uint32_t>)w << (24 - shift)) >> 24);
    }
    return sums;
  }
  static FASTFS_INLINE Words add(Words totals, Words sums) { return totals + sums; }
};

#ifdef FASTFS_TARGET

struct Vnni : Portable {
  static FASTFS_INLINE Words step(Words sums, Words a, Words w) {
#if !defined(FASTFS_VNNI)
    __builtin_trap();
#elif defined(FASTFS_ISA_avx512)
    asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(w));
#else
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(a), "x"(w));
#endif
    return sums;
  }
};

// Two 16-bit sums a word, which spares widening at each step. quantise.h keeps them from overflow.
struct Maddubs {
  static constexpr int kRun = 16;
  static FASTFS_INLINE Words step(Words sums, Words a, Words w) {
    Words pairs;
    asm("vpmaddubsw %3, %2, %1\n\tvpaddw %1, %0, %0" : "+v"(sums), "=&v"(pairs) : "v"(a), "v"(w));
    return sums;
  }
  static FASTFS_INLINE Words add(Words totals, Words sums) {
#ifdef FASTFS_ISA_avx512
    return totals + (Words)_mm512_madd_epi16((__m512i)sums, _mm512_set1_epi16(1));
#else
    return totals + (Words)_mm256_madd_epi16((__m256i)sums, _mm256_set1_epi16(1));
#endif
  }
};

#endif

FASTFS_ISA_END
