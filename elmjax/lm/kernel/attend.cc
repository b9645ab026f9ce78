// Attention that visits only the slots a token may see. In a tree of prompts those are few, and a
// dense product would spend most of its time on other branches and on padding.

#include <algorithm>
#include <vector>

#include "lanes.h"

#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, WholeLanes{__VA_ARGS__})
#endif

namespace {

constexpr int64_t BLOCK_TOKENS = 16;
constexpr float HIDDEN = -1e30f;

// Lane j of the result is the sum of the lanes of parts[j].
inline Lanes sums_of(const Lanes* parts) {
  auto pairs = [](Lanes a, Lanes b) {
    return SHUFFLE(a, b, 0, 2, 8, 10, 4, 6, 12, 14) +
           SHUFFLE(a, b, 1, 3, 9, 11, 5, 7, 13, 15);
  };
  const Lanes low = pairs(pairs(parts[0], parts[1]), pairs(parts[2], parts[3]));
  const Lanes high = pairs(pairs(parts[4], parts[5]), pairs(parts[6], parts[7]));
  return SHUFFLE(low, high, 0, 1, 2, 3, 8, 9, 10, 11) +
         SHUFFLE(low, high, 4, 5, 6, 7, 12, 13, 14, 15);
}

// For x <= 0: 2^n times the Taylor series of the remainder, which is within ln(2) / 2 of zero.
inline Lanes exponential(Lanes x) {
  const WholeLanes vanishes = x < -60.0f;
  x = (Lanes)((WholeLanes)x & ~vanishes);
  const WholeLanes n = __builtin_convertvector(x * 1.44269504f - 0.5f, WholeLanes);
  const Lanes rest = x - __builtin_convertvector(n, Lanes) * 0.693147181f;
  Lanes series = Lanes{} + 1.0f;
  for (int term = 7; term > 0; term--) series = 1.0f + series * rest * (1.0f / term);
  return (Lanes)((WholeLanes)(series * (Lanes)((n + 127) << 23)) & ~vanishes);
}

// WIDE * LANES features of the weighted sum of the values.
template <int WIDE>
void mix(const float* values, const int64_t* offsets, const float* weights, int64_t seen, float* to) {
  Lanes sums[WIDE] = {};
  for (int64_t s = 0; s < seen; s++) {
    for (int w = 0; w < WIDE; w++) sums[w] += weights[s] * load(values + offsets[s] + w * LANES);
  }
  for (int w = 0; w < WIDE; w++) store(to + w * LANES, sums[w]);
}

void mix_all(const float* values, const int64_t* offsets, const float* weights, int64_t seen,
             int64_t size, float* to) {
  int64_t d = 0;
  for (; d + 8 * LANES <= size; d += 8 * LANES) mix<8>(values + d, offsets, weights, seen, to + d);
  for (; d + 4 * LANES <= size; d += 4 * LANES) mix<4>(values + d, offsets, weights, seen, to + d);
  for (; d < size; d += LANES) mix<1>(values + d, offsets, weights, seen, to + d);
}

// The product of one vector with each slot at `offsets`, which is padded to whole lanes.
void score(const float* query, const float* keys, const int64_t* offsets, int64_t seen, int64_t size,
           float* scores) {
  for (int64_t s = 0; s < seen; s += LANES) {
    Lanes parts[LANES] = {};
    for (int64_t d = 0; d < size; d += LANES) {
#pragma GCC unroll 8
      for (int j = 0; j < LANES; j++) parts[j] += load(query + d) * load(keys + offsets[s + j] + d);
    }
    store(scores + s, sums_of(parts));
  }
}

// Adds one vector to each slot at `offsets`, by that slot's weight.
template <int WIDE>
void spread(const float* from, const int64_t* offsets, const float* weights, int64_t seen, float* to) {
  Lanes vector[WIDE];
  for (int w = 0; w < WIDE; w++) vector[w] = load(from + w * LANES);
  for (int64_t s = 0; s < seen; s++) {
    float* slot = to + offsets[s];
    const float weight = weights[s];
    for (int w = 0; w < WIDE; w++) store(slot + w * LANES, load(slot + w * LANES) + weight * vector[w]);
  }
}

void spread_all(const float* from, const int64_t* offsets, const float* weights, int64_t seen,
                int64_t size, float* to) {
  int64_t d = 0;
  for (; d + 4 * LANES <= size; d += 4 * LANES) spread<4>(from + d, offsets, weights, seen, to + d);
  for (; d < size; d += LANES) spread<1>(from + d, offsets, weights, seen, to + d);
}

// One query against the slots at `offsets`. Writes the mixed values, undivided, then the total of
// exp(score - peak), then the peak.
void read(const float* query, const float* keys, const float* values, const int64_t* offsets,
          int64_t seen, int64_t size, float* scores, float* to) {
  score(query, keys, offsets, seen, size, scores);
  std::fill_n(scores + seen, LANES, HIDDEN);
  float peaks[LANES], totals[LANES];
  std::fill_n(peaks, LANES, HIDDEN);
  for (int64_t s = 0; s < seen; s += LANES) {
    for (int j = 0; j < LANES; j++) peaks[j] = std::max(peaks[j], scores[s + j]);
  }
  const float peak = *std::max_element(peaks, peaks + LANES);
  Lanes total = {};
  for (int64_t s = 0; s < seen; s += LANES) {
    store(scores + s, exponential(load(scores + s) - peak));
    total += load(scores + s);
  }
  mix_all(values, offsets, scores, seen, size, to);
  store(totals, total);
  to[size] = 0, to[size + 1] = peak;
  for (float part : totals) to[size] += part;
}

// The slots that a mask allows, as offsets into a head's cache; and how many they are.
int64_t list_visible(const bool* mask, int64_t slots, int64_t size, int64_t* offsets) {
  int64_t seen = 0;
  for (int64_t first = 0; first < slots; first += 8) {
    uint64_t eight;
    std::memcpy(&eight, mask + first, 8);
    for (int64_t s = first; eight && s < first + 8; s++) offsets[seen] = s * size, seen += mask[s];
  }
  std::fill_n(offsets + seen, LANES, 0);
  return seen;
}

using Floats = ffi::Buffer<ffi::F32>;

// queries [rows, heads, group, time, size]; keys and values [caches, heads, slots, size];
// which [rows], each row's cache; visible [rows, time, slots]. Size and slots are multiples of 8.
ffi::Error attend(ffi::ThreadPool pool, Floats queries, Floats keys, Floats values,
                  ffi::Buffer<ffi::S32> which, ffi::Buffer<ffi::PRED> visible,
                  ffi::Result<Floats> readings) {
  const auto shape = queries.dimensions();
  const int64_t heads = shape[1], group = shape[2], time = shape[3], size = shape[4];
  const int64_t tokens = shape[0] * time, caches = keys.dimensions()[0], slots = keys.dimensions()[2];
  const int64_t blocks = (tokens + BLOCK_TOKENS - 1) / BLOCK_TOKENS;
  share(pool, heads * blocks, [&](int64_t item) {
    const int64_t head = item / blocks, first = item % blocks * BLOCK_TOKENS;
    std::vector<int64_t> offsets(slots + LANES);
    std::vector<float> scores(slots + LANES);
    for (int64_t token = first; token < std::min(first + BLOCK_TOKENS, tokens); token++) {
      const int64_t row = token / time;
      const int64_t cache = std::clamp<int64_t>(which.typed_data()[row], 0, caches - 1);
      const int64_t start = (cache * heads + head) * slots * size;
      const bool* mask = visible.typed_data() + token * slots;
      const int64_t seen = list_visible(mask, slots, size, offsets.data());
      for (int64_t member = 0; member < group; member++) {
        const int64_t at = ((row * heads + head) * group + member) * time + token % time;
        read(queries.typed_data() + at * size, keys.typed_data() + start, values.typed_data() + start,
             offsets.data(), seen, size, scores.data(), readings->typed_data() + at * (size + 2));
      }
    }
  });
  return ffi::Error::Success();
}

// The gradient of `attend`, where each row has its own cache and the peaks count as constants.
// One thread takes a whole head of a row, so every sum runs in one order.
ffi::Error attend_back(ffi::ThreadPool pool, Floats queries, Floats keys, Floats values,
                       ffi::Buffer<ffi::PRED> visible, Floats readings, Floats by_readings,
                       ffi::Result<Floats> by_queries, ffi::Result<Floats> by_keys,
                       ffi::Result<Floats> by_values) {
  const auto shape = queries.dimensions();
  const int64_t heads = shape[1], group = shape[2], time = shape[3], size = shape[4];
  const int64_t slots = keys.dimensions()[2];
  share(pool, shape[0] * heads, [&](int64_t item) {
    const int64_t start = item * slots * size;
    const float *key = keys.typed_data() + start, *value = values.typed_data() + start;
    float *by_key = by_keys->typed_data() + start, *by_value = by_values->typed_data() + start;
    std::fill_n(by_key, slots * size, 0.0f);
    std::fill_n(by_value, slots * size, 0.0f);
    std::vector<int64_t> offsets(slots + LANES);
    std::vector<float> weights(slots + LANES), by_scores(slots + LANES);
    for (int64_t token = 0; token < time; token++) {
      const bool* mask = visible.typed_data() + (item / heads * time + token) * slots;
      const int64_t seen = list_visible(mask, slots, size, offsets.data());
      for (int64_t member = 0; member < group; member++) {
        const int64_t at = (item * group + member) * time + token;
        const float* query = queries.typed_data() + at * size;
        const float* by_mixed = by_readings.typed_data() + at * (size + 2);
        const float peak = readings.typed_data()[at * (size + 2) + size + 1];
        score(query, key, offsets.data(), seen, size, weights.data());
        score(by_mixed, value, offsets.data(), seen, size, by_scores.data());
        std::fill_n(&weights[seen], LANES, HIDDEN);
        for (int64_t s = 0; s < seen; s += LANES) {
          const Lanes weight = exponential(load(&weights[s]) - peak);
          store(&weights[s], weight);
          store(&by_scores[s], weight * (load(&by_scores[s]) + by_mixed[size]));
        }
        mix_all(key, offsets.data(), by_scores.data(), seen, size, by_queries->typed_data() + at * size);
        spread_all(query, offsets.data(), by_scores.data(), seen, size, by_key);
        spread_all(by_mixed, offsets.data(), weights.data(), seen, size, by_value);
      }
    }
  });
  return ffi::Error::Success();
}

}  // namespace

XLA_FFI_DEFINE_HANDLER_SYMBOL(Attend, attend,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::ThreadPool>()
                                  .Arg<Floats>()
                                  .Arg<Floats>()
                                  .Arg<Floats>()
                                  .Arg<ffi::Buffer<ffi::S32>>()
                                  .Arg<ffi::Buffer<ffi::PRED>>()
                                  .Ret<Floats>());

XLA_FFI_DEFINE_HANDLER_SYMBOL(AttendBack, attend_back,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::ThreadPool>()
                                  .Arg<Floats>()
                                  .Arg<Floats>()
                                  .Arg<Floats>()
                                  .Arg<ffi::Buffer<ffi::PRED>>()
                                  .Arg<Floats>()
                                  .Arg<Floats>()
                                  .Ret<Floats>()
                                  .Ret<Floats>()
                                  .Ret<Floats>());
