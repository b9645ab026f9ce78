// Launches the kernels of race.cu for XLA. cuda.py compiles and loads them, so this needs no part
// of CUDA to build.

#include <algorithm>
#include <string>

#include "binding.h"
#include "block.h"

namespace {

// The driver's cuLaunchKernel.
using LaunchKernel = int (*)(void* kernel, unsigned blocks_x, unsigned blocks_y, unsigned blocks_z,
                             unsigned threads_x, unsigned threads_y, unsigned threads_z,
                             unsigned shared_bytes, void* stream, void** parameters, void** extra);

LaunchKernel launch_kernel;
void* kernels[kMaxLinksPerThread];

// The stream decides which GPU runs it.
constexpr auto Launch = [](void* stream, auto... buffers) {
  Inputs in = InputsOf(buffers...);
  if (in.walkers == 0) return ffi::Error::Success();
  if (in.joints < 1 || in.joints > kMaxThreads || in.links > kMaxLinksPerThread * in.joints) {
    return ffi::Error::InvalidArgument("the batch was altered, and its walkers are too large");
  }
  const BlockShape block(in);
  const int blocks = (in.walkers + block.walkers - 1) / block.walkers;
  void* parameters[] = {&in};
  const int status =
      launch_kernel(kernels[block.links_per_thread - 1], blocks, 1, 1, block.threads, 1, 1,
                    Shared::Bytes(block.threads, block.links_per_thread), stream, parameters, {});
  return status ? ffi::Error::Internal("cuLaunchKernel gave error " + std::to_string(status))
                : ffi::Error::Success();
};

}  // namespace

// `loaded` are Race1 to Race5.
extern "C" void SodaraceUseKernels(LaunchKernel launch, void* const* loaded) {
  launch_kernel = launch;
  std::copy_n(loaded, kMaxLinksPerThread, kernels);
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(SodaraceLaunch, Launch,
                              ffi::Ffi::Bind().Ctx<ffi::PlatformStream<void*>>().RACE_BUFFERS);
