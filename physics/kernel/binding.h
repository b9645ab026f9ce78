// The operands and results of a race, as `native.race` passes them through XLA to either kernel.
#pragma once

#include "inputs.h"
#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;

using Floats = ffi::Buffer<ffi::F32>;
using Bools = ffi::Buffer<ffi::PRED>;
using Integers = ffi::Buffer<ffi::S32>;

inline Inputs InputsOf(Floats position, Bools joint_mask, Integers ends, Floats amplitude,
                       Floats phase, Floats perturbation, Floats table, Floats period,
                       Floats oscillator, Floats oscillator_change, Floats constants,
                       ffi::Result<Floats> displacement, ffi::Result<Bools> fits,
                       ffi::Result<Floats> energy, ffi::Result<Floats> airborne,
                       ffi::Result<Floats> final, ffi::Result<Floats> trajectory) {
  Inputs in;
  in.walkers = position.dimensions()[0], in.joints = position.dimensions()[1];
  in.links = ends.dimensions()[1], in.steps = oscillator.dimensions()[0];
  in.terrains = table.dimensions()[0], in.segments = table.dimensions()[1];
  in.position = position.typed_data(), in.joint_mask = joint_mask.typed_data();
  in.ends = ends.typed_data(), in.amplitude = amplitude.typed_data();
  in.phase = phase.typed_data(), in.perturbation = perturbation.typed_data();
  in.table = table.typed_data(), in.period = period.typed_data();
  in.oscillator = oscillator.typed_data(), in.oscillator_change = oscillator_change.typed_data();
  in.constants = reinterpret_cast<const Constants*>(constants.typed_data());
  in.displacement = displacement->typed_data(), in.fits = fits->typed_data();
  in.energy = energy->typed_data(), in.airborne = airborne->typed_data();
  in.final = final->typed_data();
  in.trajectory = trajectory->element_count() ? trajectory->typed_data() : nullptr;
  return in;
}

// Follows `ffi::Ffi::Bind()`, and binds the parameters of `InputsOf`.
#define RACE_BUFFERS                                                                           \
  Arg<Floats>().Arg<Bools>().Arg<Integers>().Arg<Floats>().Arg<Floats>().Arg<Floats>()         \
      .Arg<Floats>().Arg<Floats>().Arg<Floats>().Arg<Floats>().Arg<Floats>()                   \
      .Ret<Floats>().Ret<Bools>().Ret<Floats>().Ret<Floats>().Ret<Floats>().Ret<Floats>()
