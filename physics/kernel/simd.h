// Eight or sixteen floats at a time, in the vector types that GCC and Clang share.
//
// A vector is made of blocks of four lanes. Shuffles are cheapest within those blocks.
#pragma once

#include <cmath>
#include <cstdint>
#include <utility>

#ifdef __AVX__
#include <immintrin.h>
#endif

#ifdef __AVX512F__
constexpr int kLanes = 16;
#else
constexpr int kLanes = 8;
#endif

using Vector = float __attribute__((vector_size(4 * kLanes)));
using Mask = int32_t __attribute__((vector_size(4 * kLanes)));
using Float4 = float __attribute__((vector_size(16)));
using Float2 = float __attribute__((vector_size(8)));

template <int Source(int), int... kLane>
Vector Shuffle(Vector a, Vector b, std::integer_sequence<int, kLane...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, Source(kLane)...);
#else
  return __builtin_shuffle(a, b, Mask{Source(kLane)...});
#endif
}

// `Source` gives the origin of each lane, as an index into `a` followed by `b`.
template <int Source(int)> Vector Shuffle(Vector a, Vector b) {
  return Shuffle<Source>(a, b, std::make_integer_sequence<int, kLanes>());
}

template <int kFirst> constexpr int Interleaved(int lane) {
  return lane / 4 * 4 + kFirst + lane % 4 / 2 + lane % 2 * kLanes;
}
template <int kFirst> constexpr int Alternate(int lane) {
  return lane / 4 * 4 + kFirst + lane % 2 * 2 + lane % 4 / 2 * kLanes;
}

// In each block these give a0 b0 a1 b1, a2 b2 a3 b3, a0 a2 b0 b2 and a1 a3 b1 b3.
inline Vector InterleaveLow(Vector a, Vector b) { return Shuffle<Interleaved<0>>(a, b); }
inline Vector InterleaveHigh(Vector a, Vector b) { return Shuffle<Interleaved<2>>(a, b); }
inline Vector Evens(Vector a, Vector b) { return Shuffle<Alternate<0>>(a, b); }
inline Vector Odds(Vector a, Vector b) { return Shuffle<Alternate<1>>(a, b); }

// Concat joins the blocks load(first), load(first + 4) and so on.
#if defined(__AVX512F__)
template <class Load> Vector Concat(Load load, int first) {
  Vector all = _mm512_insertf32x4(_mm512_castps128_ps512(load(first)), load(first + 4), 1);
  return _mm512_insertf32x4(_mm512_insertf32x4(all, load(first + 8), 2), load(first + 12), 3);
}
inline Vector Sqrt(Vector a) { return _mm512_sqrt_ps(a); }
inline int MoveMask(Mask m) { return _mm512_test_epi32_mask((__m512i)m, (__m512i)m); }
#elif defined(__AVX__)
template <class Load> Vector Concat(Load load, int first) {
  return _mm256_insertf128_ps(_mm256_castps128_ps256(load(first)), load(first + 4), 1);
}
inline Vector Sqrt(Vector a) { return _mm256_sqrt_ps(a); }
inline int MoveMask(Mask m) { return _mm256_movemask_ps((Vector)m); }
#else
template <class Load> Vector Concat(Load load, int first) {
  const Float4 a = load(first), b = load(first + 4);
  return Vector{a[0], a[1], a[2], a[3], b[0], b[1], b[2], b[3]};
}
inline Vector Sqrt(Vector a) {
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
#if defined(__AVX512F__)
inline Vector Fma(Vector a, Vector b, Vector c) { return _mm512_fmadd_ps(a, b, c); }
#elif defined(__FMA__)
inline Vector Fma(Vector a, Vector b, Vector c) { return _mm256_fmadd_ps(a, b, c); }
#else
inline Vector Fma(Vector a, Vector b, Vector c) { return a * b + c; }
#endif
