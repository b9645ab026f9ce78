// One bucket of walkers and the room for its results, as both kernels read it.
#pragma once

#include "spring.h"

constexpr int kContactBits = 32;  // The steps whose contacts are counted together.

// `_Inputs` in native.py has the same layout.
struct Inputs {
  int walkers, joints, links, terrains, segments, steps;
  const float *position, *perturbation, *amplitude, *phase, *table, *period, *oscillator,
      *oscillator_change;
  const bool* joint_mask;
  const int* ends;
  const Constants* constants;
  float *displacement, *energy, *airborne, *final, *trajectory;
  bool* fits;

  DEVICE int JointsOf(int walker) const {
    int count = 0;
    while (count < joints && joint_mask[size_t(walker) * joints + count]) ++count;
    return count;
  }

  DEVICE Terrain TerrainOf(int walker) const {
    size_t row = terrains == 1 ? 0 : walker;
    return {table + row * segments * 6, segments, period[row]};
  }

  DEVICE Wave WaveAt(int step) const {
    const float *wave = oscillator + 2 * step, *change = oscillator_change + 2 * step;
    return {wave[0], wave[1], change[0], change[1]};
  }

  // At rest, before the walker is centred and lowered.
  DEVICE Motion<float> StartOf(int walker, int joint) const {
    const size_t at = 2 * (size_t(walker) * joints + joint);
    return {position[at] + perturbation[at], position[at + 1] + perturbation[at + 1], 0, 0};
  }

  DEVICE const int* EndsOf(int walker, int link) const {
    return ends + 2 * (size_t(walker) * links + link);
  }

  // False for padding, and for a link to a joint that the walker does not have.
  DEVICE static bool IsLink(int a, int b, int count) {
    return a != b && Min(a, b) >= 0 && Max(a, b) < count;
  }

  DEVICE Spring<float> SpringOf(int walker, int link) const {
    const float* drawn = position + size_t(walker) * joints * 2;
    const int a = EndsOf(walker, link)[0], b = EndsOf(walker, link)[1];
    const float dx = drawn[2 * b] - drawn[2 * a], dy = drawn[2 * b + 1] - drawn[2 * a + 1];
    const float rest = Sqrt(dx * dx + dy * dy + EPSILON);
    const float limit = Min(MAX_STRAIN * rest, MAX_AMPLITUDE);
    const size_t at = size_t(walker) * links + link;
    const float size = Clip(amplitude[at], -limit, limit);
    return {rest, size * cosf(phase[at]), size * sinf(phase[at]), 0};
  }

  DEVICE float* FrameOf(int walker, int step) const {
    return trajectory + 2 * (size_t(walker) * (steps + 1) + step) * joints;
  }

  DEVICE float* FinalOf(int walker) const { return final + 2 * size_t(walker) * joints; }

  // `moved` and `work` are sums over the walker's `count` joints.
  DEVICE void Report(int walker, int count, double moved, double work, int contact_steps) const {
    displacement[walker] = moved / count;
    energy[walker] = constants->stiffness * work;
    airborne[walker] = float(steps - contact_steps) / Max(steps, 1);
  }
};
