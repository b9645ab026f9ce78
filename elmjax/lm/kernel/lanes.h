// Eight floats at a time, and loops that XLA's threads share.

#pragma once

#include <atomic>
#include <cstdint>
#include <cstring>
#include <memory>
#include <thread>

#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;

constexpr int LANES = 8;
using Lanes = float __attribute__((vector_size(4 * LANES)));
using WholeLanes = int32_t __attribute__((vector_size(4 * LANES)));

inline Lanes load(const float* from) {
  Lanes lanes;
  std::memcpy(&lanes, from, sizeof lanes);
  return lanes;
}

inline void store(float* to, Lanes lanes) { std::memcpy(to, &lanes, sizeof lanes); }

// Calls work(0) to work(count - 1), each once. The caller works too, so a busy pool costs only time.
template <typename Work>
void share(ffi::ThreadPool& pool, int64_t count, const Work& work) {
  struct Progress {
    std::atomic<int64_t> begun{0}, ended{0};
  };
  // A helper may start after the return. It then finds nothing left, and never touches `work`.
  auto progress = std::make_shared<Progress>();
  auto help = [progress, count, &work] {
    for (int64_t item; (item = progress->begun++) < count; progress->ended++) work(item);
  };
  for (int64_t helper = 1; helper < std::min(pool.num_threads(), count); helper++) {
    pool.Schedule(decltype(help)(help));
  }
  help();
  while (progress->ended < count) std::this_thread::yield();
}
