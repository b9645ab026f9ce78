// Eight floats at a time, in the vector types that GCC and Clang share.
#pragma once

#include <cmath>
#include <cstdint>

#ifdef __AVX__
#include <immintrin.h>
#endif

constexpr int kLanes = 8;

using Float8 = float __attribute__((vector_size(32)));
using Mask = int32_t __attribute__((vector_size(32)));
using Float4 = float __attribute__((vector_size(16)));
using Float2 = float __attribute__((vector_size(8)));

#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, Mask{__VA_ARGS__})
#endif

inline Float8 InterleaveLow(Float8 a, Float8 b) { return SHUFFLE(a, b, 0, 8, 1, 9, 4, 12, 5, 13); }
inline Float8 InterleaveHigh(Float8 a, Float8 b) {
  return SHUFFLE(a, b, 2, 10, 3, 11, 6, 14, 7, 15);
}
inline Float8 Evens(Float8 a, Float8 b) { return SHUFFLE(a, b, 0, 2, 8, 10, 4, 6, 12, 14); }
inline Float8 Odds(Float8 a, Float8 b) { return SHUFFLE(a, b, 1, 3, 9, 11, 5, 7, 13, 15); }

#ifdef __AVX__
inline Float8 Concat(Float4 a, Float4 b) {
  return _mm256_insertf128_ps(_mm256_castps128_ps256(a), b, 1);
}
inline Float8 Sqrt(Float8 a) { return _mm256_sqrt_ps(a); }
inline int MoveMask(Mask m) { return _mm256_movemask_ps((Float8)m); }
#else
inline Float8 Concat(Float4 a, Float4 b) {
  return Float8{a[0], a[1], a[2], a[3], b[0], b[1], b[2], b[3]};
}
inline Float8 Sqrt(Float8 a) {
  for (int i = 0; i < kLanes; ++i) a[i] = std::sqrt(a[i]);
  return a;
}
inline int MoveMask(Mask m) {
  int bits = 0;
  for (int i = 0; i < kLanes; ++i) bits |= (m[i] & 1) << i;
  return bits;
}
#endif

// a * b + c. Fusing is asked for here, and never left to the compiler.
template <class T> T Fma(T a, T b, T c) { return a * b + c; }
#ifdef __FMA__
inline Float8 Fma(Float8 a, Float8 b, Float8 c) { return _mm256_fmadd_ps(a, b, c); }
#endif

inline Float8 Broadcast(float a) { return Float8{a, a, a, a, a, a, a, a}; }

// These keep a NaN in `a`, so that a diverged race shows as one.
template <class T> T Max(T a, T b) { return b > a ? b : a; }
template <class T> T Min(T a, T b) { return b < a ? b : a; }
template <class T> T Clip(T a, T low, T high) { return Min(Max(a, low), high); }
