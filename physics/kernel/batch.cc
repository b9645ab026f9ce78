// Divides a batch into chunks, and races them on all cores. XLA calls it under jit, and Python
// calls it directly outside.

#include <atomic>
#include <system_error>
#include <thread>

#include "binding.h"
#include "chunk.h"

namespace {

constexpr int kChunkJoints = kLanes == 16 ? 176 : 112;

struct Span {
  const Inputs* in;
  int begin, end;  // Of its walkers.
};

// The last bucket has the largest walkers. It goes first, so that the threads end together.
std::vector<Span> Divide(const Inputs* buckets, int count, int threads) {
  int total = 0;
  for (const Inputs* in = buckets; in < buckets + count; ++in) {
    for (int walker = 0; walker < in->walkers; ++walker) total += in->JointsOf(walker);
  }
  const int size = std::clamp(total / threads, 1, kChunkJoints);
  std::vector<Span> chunks;
  while (count--) {
    const Inputs* in = buckets + count;
    int begin = 0;
    for (int walker = 0, joints = 0; walker < in->walkers; ++walker) {
      const int own = in->JointsOf(walker);
      if (own && joints >= size) chunks.push_back({in, begin, walker}), begin = walker, joints = 0;
      joints += own;
    }
    chunks.push_back({in, begin, in->walkers});
  }
  return chunks;
}

void RaceAll(const Inputs* buckets, int count, int threads) {
  const std::vector<Span> spans = Divide(buckets, count, threads);
  const int chunks = spans.size();
  std::atomic<int> next{0};
  auto work = [&] {
#ifdef __AVX__
    const unsigned mode = _mm_getcsr();  // Every thread flushes denormals to zero, as XLA's do.
    _mm_setcsr(mode | 0x8040);
#endif
    for (int k; (k = next++) < chunks;) Chunk(*spans[k].in, spans[k].begin, spans[k].end).Race();
#ifdef __AVX__
    _mm_setcsr(mode);
#endif
  };
  std::vector<std::thread> workers;
  try {
    while (int(workers.size()) + 1 < std::min(threads, chunks)) workers.emplace_back(work);
  } catch (const std::system_error&) {  // Fewer threads give the same result.
  }
  work();
  for (std::thread& worker : workers) worker.join();
}

constexpr auto Race = [](int32_t threads, auto... buffers) {
  const Inputs in = InputsOf(buffers...);
  std::fill(in.final, in.FinalOf(in.walkers), 0.0f);
  if (in.trajectory) std::fill(in.trajectory, in.FrameOf(in.walkers, 0), 0.0f);
  RaceAll(&in, 1, threads);
  return ffi::Error::Success();
};

}  // namespace

// `final` and `trajectory` must hold zeros.
extern "C" void SodaraceRaceBuckets(const Inputs* buckets, int count, int threads) {
  RaceAll(buckets, count, threads);
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(SodaraceRace, Race,
                              ffi::Ffi::Bind().Attr<int32_t>("threads").RACE_BUFFERS);
