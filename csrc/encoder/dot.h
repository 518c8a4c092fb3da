// The multiply-add of each instruction set: all that differs between the forms of a linear layer.
//
// A word is 32 bits: one float, or four bytes of successive inputs. `step` adds to each lane of
// `sums` the products of that lane's weights and of activations that are the same in every lane.
// After kRun steps at most, `add` moves the sums into totals. Steps are in assembly, which keeps
// each sum in its register and needs no code to be compiled for VNNI or for Arm's dot product.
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
#elif defined(FASTFS_NEON)
    asm("fmla %0.4s, %2.4s, %1.s[0]" : "+w"(sums) : "w"(a[0]), "w"(w));
    return sums;
#else
    return (Words)fma<float>((Vec<float>)a, (Vec<float>)w, (Vec<float>)sums);
#endif
  }
  static FASTFS_INLINE Words add(Words totals, Words sums) {
    return (Words)((Vec<float>)totals + (Vec<float>)sums);
  }
};

// In the int8 forms, weights are signed bytes, and an activation's byte is its value plus
// kZeroByte. x86 multiplies unsigned by signed bytes, and Arm multiplies signed by signed.
#ifdef FASTFS_NEON
constexpr int kZeroByte = 0;
#else
constexpr int kZeroByte = 128;
#endif

// What VNNI or Arm's dot product does, in plain arithmetic.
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
      sums += (kZeroByte ? a >> shift & 255 : signed_byte(a, shift)) * signed_byte(w, shift);
    }
    return sums;
  }
  static FASTFS_INLINE Words add(Words totals, Words sums) { return totals + sums; }
  static FASTFS_INLINE Words signed_byte(Words words, int shift) {
    return (Words)((Vec<uint32_t>)words << (24 - shift)) >> 24;
  }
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

#elif defined(FASTFS_NEON)

struct Dotprod : Portable {
  static FASTFS_INLINE Words step(Words sums, Words a, Words w) {
    asm(
#ifndef __ARM_FEATURE_DOTPROD  // this tells the assembler alone, so other code still runs anywhere
        ".arch armv8.2-a+dotprod\n\t"
#endif
        "sdot %0.4s, %2.16b, %1.4b[0]"
        : "+w"(sums)
        : "w"(a[0]), "w"(w));
    return sums;
  }
};

#endif

FASTFS_ISA_END
