// [tokens, inputs] times [outputs, inputs]. The tokens are repacked and the weights never are, so a
// few tokens cost one read of the weights. Every sum runs in one order, whatever the threads do.

#include <algorithm>
#include <vector>

#include "lanes.h"

namespace {

constexpr int64_t BLOCK_TOKENS = 64;  // Repacked, they stay in the second-level cache.
constexpr int64_t BLOCK_OUTPUTS = 96;

struct Product {
  const float* weights;
  float* y;
  int64_t tokens, inputs, outputs;
};

// ROWS outputs for a panel of WIDE * LANES tokens, summed in registers.
template <int ROWS, int WIDE>
void tile(const Product& p, const float* panel, int64_t token, int64_t output) {
  const float* rows[ROWS];
  for (int r = 0; r < ROWS; r++) rows[r] = p.weights + std::min(output + r, p.outputs - 1) * p.inputs;
  const float* next = rows[ROWS - 1] + p.inputs;
  Lanes sums[ROWS][WIDE] = {};
  for (int64_t i = 0; i < p.inputs; i++) {
    __builtin_prefetch(next + i * ROWS, 0, 2);
    Lanes x[WIDE];
    for (int w = 0; w < WIDE; w++) x[w] = load(panel + (i * WIDE + w) * LANES);
#pragma GCC unroll 12
    for (int r = 0; r < ROWS; r++) {
      for (int w = 0; w < WIDE; w++) sums[r][w] += rows[r][i] * x[w];
    }
  }
  float done[ROWS][WIDE * LANES];
#pragma GCC unroll 12
  for (int r = 0; r < ROWS; r++) {
    for (int w = 0; w < WIDE; w++) store(done[r] + w * LANES, sums[r][w]);
  }
  const int64_t filled = std::min<int64_t>(ROWS, p.outputs - output);
  for (int64_t t = 0; t < std::min<int64_t>(WIDE * LANES, p.tokens - token); t++) {
    float* to = p.y + (token + t) * p.outputs + output;
    for (int r = 0; r < ROWS; r++) {
      if (r < filled) to[r] = done[r][t];
    }
  }
}

template <int ROWS, int WIDE>
void multiply(ffi::ThreadPool& pool, const Product& p, const float* x) {
  constexpr int64_t PANEL = WIDE * LANES;
  const int64_t panels = (p.tokens + PANEL - 1) / PANEL;
  static thread_local std::vector<Lanes> kept;
  kept.resize(std::max<size_t>(kept.size(), panels * p.inputs * WIDE));
  float* packed = reinterpret_cast<float*>(kept.data());  // [panels, inputs, PANEL]
  share(pool, panels, [&](int64_t panel) {
    for (int64_t t = 0; t < PANEL; t++) {
      const float* from = x + std::min(panel * PANEL + t, p.tokens - 1) * p.inputs;
      for (int64_t i = 0; i < p.inputs; i++) packed[(panel * p.inputs + i) * PANEL + t] = from[i];
    }
  });

  const int64_t across = (p.outputs + BLOCK_OUTPUTS - 1) / BLOCK_OUTPUTS;
  const int64_t down = (p.tokens + BLOCK_TOKENS - 1) / BLOCK_TOKENS;
  share(pool, across * down, [&](int64_t block) {
    const int64_t top = block / across * BLOCK_TOKENS, left = block % across * BLOCK_OUTPUTS;
    for (int64_t o = left; o < std::min(left + BLOCK_OUTPUTS, p.outputs); o += ROWS) {
      for (int64_t t = top; t < std::min(top + BLOCK_TOKENS, p.tokens); t += PANEL) {
        tile<ROWS, WIDE>(p, packed + t * p.inputs, t, o);
      }
    }
  });
}

ffi::Error project(ffi::ThreadPool pool, ffi::BufferR2<ffi::F32> x, ffi::BufferR2<ffi::F32> weights,
                   ffi::ResultBufferR2<ffi::F32> y) {
  const auto shape = x.dimensions();
  const Product p{weights.typed_data(), y->typed_data(), shape[0], shape[1], weights.dimensions()[0]};
  p.tokens <= LANES ? multiply<8, 1>(pool, p, x.typed_data()) : multiply<6, 2>(pool, p, x.typed_data());
  return ffi::Error::Success();
}

}  // namespace

XLA_FFI_DEFINE_HANDLER_SYMBOL(Project, project,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::ThreadPool>()
                                  .Arg<ffi::BufferR2<ffi::F32>>()
                                  .Arg<ffi::BufferR2<ffi::F32>>()
                                  .Ret<ffi::BufferR2<ffi::F32>>());
