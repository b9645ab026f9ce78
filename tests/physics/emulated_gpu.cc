// A stand-in for NVIDIA's driver, which runs the source of kernel/race.cu on the CPU.
//
// Each thread of a block is a coroutine, and runs alone from one barrier to the next. So a missing
// barrier shows as a result that depends on their order. Shared memory starts as NaNs, and a write
// past the size that the launch asked for is an error.

#include <ucontext.h>

#include <algorithm>
#include <cstring>
#include <mutex>
#include <string>
#include <vector>

namespace {

constexpr int kLaunchFailed = 719, kInvalidValue = 1, kNotFound = 500;

struct Dimension {
  unsigned x;
} threadIdx, blockIdx, blockDim;

struct Coroutine {
  ucontext_t context;
  std::vector<char> stack = std::vector<char>(1 << 16);
  int barrier;  // The line at which it waits, or 0 once it has ended.
};

ucontext_t scheduler;
std::vector<Coroutine> coroutines;
bool any_now, any_before, backwards;

bool Barrier(int line, bool predicate) {
  Coroutine& own = coroutines[threadIdx.x];
  own.barrier = line, any_now |= predicate;
  swapcontext(&own.context, &scheduler);
  return any_before;
}

}  // namespace

#define __global__
#define __shared__
#define __launch_bounds__(threads, blocks)
#define __syncthreads() Barrier(__LINE__, false)
#define __syncthreads_or(predicate) Barrier(__LINE__, predicate)
#define __popc __builtin_popcount
#define atomicOr(address, bits) (*(address) |= (bits))

#include "launch.cc"
#include "race.cu"

SharedJoint shared_memory[(64 << 10) / sizeof(SharedJoint)];

namespace {

using Kernel = void (*)(Inputs);
Kernel running;
const Inputs* parameter;

void RunThread() {
  running(*parameter);
  coroutines[threadIdx.x].barrier = 0;
}

// False unless all the threads meet at every barrier.
bool RunBlock() {
  for (Coroutine& each : coroutines) {
    getcontext(&each.context);
    each.context.uc_stack = {.ss_sp = each.stack.data(), .ss_size = each.stack.size()};
    each.context.uc_link = &scheduler;
    makecontext(&each.context, RunThread, 0);
  }
  do {
    any_before = any_now, any_now = false;
    for (unsigned k = 0; k < blockDim.x; ++k) {
      threadIdx.x = backwards ? blockDim.x - 1 - k : k;
      swapcontext(&scheduler, &coroutines[threadIdx.x].context);
    }
    for (const Coroutine& each : coroutines) {
      if (each.barrier != coroutines[0].barrier) return false;
    }
  } while (coroutines[0].barrier);
  return true;
}

}  // namespace

extern "C" {

void RunThreadsBackwards(bool value) { backwards = value; }

int cuLibraryLoadData(void** library, const void* code, void*, void**, unsigned, void*, void**,
                      unsigned) {
  *library = shared_memory;
  return std::memcmp(code, "\177ELF", 4) ? kInvalidValue : 0;
}

int cuLibraryGetKernel(Kernel* kernel, void* library, const char* name) {
  const Kernel all[] = {Race1, Race2, Race3, Race4, Race5};
  for (int k = 0; k < 5; ++k) {
    if (library == shared_memory && name == "Race" + std::to_string(k + 1)) {
      *kernel = all[k];
      return 0;
    }
  }
  return kNotFound;
}

int cuLaunchKernel(Kernel kernel, unsigned blocks, unsigned, unsigned, unsigned threads, unsigned,
                   unsigned, unsigned shared_bytes, void*, void** parameters, void**) {
  if (!blocks || !threads || threads > kMaxThreads || shared_bytes > 48 << 10) return kInvalidValue;
  running = kernel, parameter = static_cast<const Inputs*>(parameters[0]), blockDim.x = threads;
  const Inputs& in = *parameter;
  // A GPU's buffers hold what was there before.
  for (float* results : {in.displacement, in.energy, in.airborne}) {
    std::fill_n(results, in.walkers, NAN);
  }
  std::fill(in.final, in.FinalOf(in.walkers), NAN);
  if (in.trajectory) std::fill(in.trajectory, in.FrameOf(in.walkers, 0), NAN);
  coroutines.resize(threads);
  char* memory = reinterpret_cast<char*>(shared_memory);
  for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
    std::memset(memory, -1, sizeof shared_memory);
    auto is_written = [](char byte) { return byte != char(-1); };
    if (!RunBlock()) return kLaunchFailed;
    if (std::any_of(memory + shared_bytes, memory + sizeof shared_memory, is_written)) {
      return kLaunchFailed;
    }
  }
  return 0;
}

}  // extern "C"

// XLA has no stream to give on a CPU, and may make several calls at once.
constexpr auto LaunchWithoutStream = [](auto... buffers) {
  static std::mutex one_at_a_time;
  const std::lock_guard<std::mutex> lock(one_at_a_time);
  return Launch(nullptr, buffers...);
};
XLA_FFI_DEFINE_HANDLER_SYMBOL(LaunchOnCpu, LaunchWithoutStream, ffi::Ffi::Bind().RACE_BUFFERS);
