// Joints against the terrain, as in contact.py, for both kernels. T is a float or a Vector.
#pragma once

#include "arithmetic.h"

template <class T> struct Line {
  T height, slope, nx, ny;
};

template <class T> struct Segment {
  T left, right;
  Line<T> floor, ceiling;

  template <bool kFused = true> DEVICE T At(const Line<T>& line, T x) const {
    return MultiplyAdd<kFused>(line.slope, x - left, line.height);
  }
};

constexpr float kNoCeiling = 1e8f;  // A ceiling from this height up is open sky.

struct Terrain {
  const float* table;
  int size;  // A power of two.
  float period;

  DEVICE Segment<float> LookUp(int segment) const {
    const int index = segment & (size - 1);
    const float *row = table + 6 * index, shift = (segment - index) * (period / size);
    return {row[0] + shift, row[1] + shift, LineOf(row + 2, 1), LineOf(row + 4, -1)};
  }

  DEVICE int Locate(float x) const {
    const bool is_finite = x - x == 0;
    int repeats = period > 0 && is_finite ? floorf((x - table[0]) / period) : 0, row = 0;
    x -= repeats * period;
    while (row < size - 1 && (x < 0 ? table[6 * row + 1] <= x : table[6 * row + 1] < x)) ++row;
    return row + repeats * size;
  }

 private:
  DEVICE static Line<float> LineOf(const float* pair, float up) {
    const float slope = pair[1], ny = slope == 0 ? up : up / Sqrt(1 + slope * slope);
    return {pair[0], slope, -slope * ny, ny};
  }
};

struct Constants {
  float gravity, friction, stiffness, damping, dt, rate;
};

template <class T> struct Motion {
  T x, y, u, v;

  DEVICE void Accelerate(T fx, T fy, const Constants& constants) {
    u = Fma(Broadcast<T>(constants.dt), fx, u);
    v = Fma(Broadcast<T>(constants.dt), fy - constants.gravity, v);
  }

  // This and the two Collide methods return the normal impulse, which is above 0 in a contact.
  template <bool kFused> DEVICE T ApplyImpulse(T nx, T ny, T gap, const Constants& constants) {
    T impulse = Max(-gap * constants.rate - MultiplyAdd<kFused>(u, nx, v * ny), T{});
    T limit = constants.friction * impulse, tangential = Clip(u * ny - v * nx, -limit, limit);
    u += impulse * nx - tangential * ny;
    v += impulse * ny + tangential * nx;
    return impulse;
  }

  template <bool kFused = true>
  DEVICE T Collide(const Segment<T>& segment, const Line<T>& line, const Constants& constants) {
    const T gap = (y - segment.template At<kFused>(line, x)) * line.ny;
    return ApplyImpulse<kFused>(line.nx, line.ny, gap, constants);
  }

  // The same bits as Collide and Advance, where floors are level and the sky is open.
  DEVICE T CollideLevel(T floor, const Constants& constants) {
    T impulse = Max(-(y - floor) * constants.rate - v, T{}), limit = constants.friction * impulse;
    u -= Clip(u, -limit, limit);
    v += impulse;
    return impulse;
  }

  DEVICE void AdvanceLevel(const Segment<T>& segment, const Constants& constants) {
    x = Clip(x + constants.dt * u, segment.left, segment.right);
    y = Max(y + constants.dt * v, segment.floor.height);
  }

  DEVICE void Advance(const Segment<T>& segment, const Constants& constants) {
    x = Clip(x + constants.dt * u, segment.left, segment.right);
    y = Clip(y + constants.dt * v, segment.At(segment.floor, x), segment.At(segment.ceiling, x));
  }

  DEVICE auto IsLeaving(const Segment<T>& segment, const Constants& constants) const {
    const T target = x + constants.dt * u;
    return (target > segment.right) | (target < segment.left);
  }
};

// A joint is about to leave `segment`, which spans `left` to `right`. It meets a wall, or the next
// floor and ceiling, and its velocity changes to suit.
struct Crossing {
  int next;
  Segment<float> beyond;
  float impulse;
  bool enters = false;

  DEVICE Crossing(Motion<float>& joint, int segment, float left, float right,
                  const Terrain& terrain, const Constants& constants) {
    const int side = joint.u > 0 ? 1 : -1;
    const float border = side > 0 ? right : left;
    next = segment + side, beyond = terrain.LookUp(next);
    const float height = joint.y + joint.v * (border - joint.x) / joint.u;
    if (height < beyond.At<false>(beyond.floor, border) - LEDGE_TOLERANCE ||
        height > beyond.At<false>(beyond.ceiling, border) + LEDGE_TOLERANCE) {
      impulse = joint.ApplyImpulse<false>(-side, 0, side * (border - joint.x), constants);
    } else {
      impulse = joint.Collide<false>(beyond, beyond.floor, constants);
      impulse += joint.Collide<false>(beyond, beyond.ceiling, constants);
      enters = side * (joint.x + constants.dt * joint.u - border) > 0;
    }
  }
};
