// What the CPU kernel and the CUDA kernel calculate with: floats, and on a CPU also Vectors.
//
// The headers that both kernels include use no standard header on a GPU, since NVRTC has none.
// MAX_STRAIN, MAX_AMPLITUDE, EPSILON and LEDGE_TOLERANCE come from Python, as compiler flags.
#pragma once

#ifdef __CUDACC__
#define DEVICE __device__
#else
#define DEVICE
#include <math.h>
#include <stddef.h>

#include "simd.h"
#endif

// a * b + c, rounded as in one lane of a Vector.
DEVICE inline float Fma(float a, float b, float c) {
#if defined(__CUDACC__) || defined(__AVX512F__) || defined(__FMA__)
  return fmaf(a, b, c);
#else
  return a * b + c;
#endif
}

// The steps that a CPU takes for one joint at a time are not fused, so they are not on a GPU.
template <bool kFused, class T> DEVICE T MultiplyAdd(T a, T b, T c) {
  return kFused ? Fma(a, b, c) : a * b + c;
}

DEVICE inline float Sqrt(float a) { return sqrtf(a); }
template <class T> DEVICE T Broadcast(float a) { return a - T{}; }

// These keep a NaN in `a`, so that a diverged race shows as one.
template <class T> DEVICE T Max(T a, T b) { return b > a ? b : a; }
template <class T> DEVICE T Min(T a, T b) { return b < a ? b : a; }
template <class T> DEVICE T Clip(T a, T low, T high) { return Min(Max(a, low), high); }
