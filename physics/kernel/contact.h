// Joints against the terrain, as in contact.py. T is a float or a Wide.
#pragma once

#include "wide.h"

template <class T> struct Line {
  T height, slope, nx, ny;
};

template <class T> struct Segment {
  T left, right;
  Line<T> floor, ceiling;
  T At(const Line<T>& line, T x) const { return Fma(line.slope, x - left, line.height); }
};

struct Terrain {
  const float* table;
  int size;
  float period;

  Segment<float> LookUp(int segment) const {
    const float* row = table + 6 * (segment & (size - 1));
    float shift = (segment >> __builtin_ctz(size)) * period;
    auto line = [](float height, float slope, float up) {
      float ny = slope == 0 ? up : up / std::sqrt(1 + slope * slope);
      return Line<float>{height, slope, -slope * ny, ny};
    };
    return {row[0] + shift, row[1] + shift, line(row[2], row[3], 1), line(row[4], row[5], -1)};
  }

  int Locate(float x) const {
    int laps = period > 0 && std::isfinite(x) ? std::floor((x - table[0]) / period) : 0, row = 0;
    x -= laps * period;
    while (row < size - 1 && (x < 0 ? table[6 * row + 1] <= x : table[6 * row + 1] < x)) ++row;
    return row + laps * size;
  }
};

struct Rules {
  float gravity, friction, stiffness, damping, dt, rate;
};

template <class T> struct Motion {
  T x, y, u, v;

  void Push(T nx, T ny, T gap, const Rules& rules) {
    T impulse = Max(-gap * rules.rate - Fma(u, nx, v * ny), T{});
    T limit = rules.friction * impulse, grip = Clip(u * ny - v * nx, -limit, limit);
    u += impulse * nx - grip * ny;
    v += impulse * ny + grip * nx;
  }

  void KeepOff(const Segment<T>& segment, const Line<T>& line, const Rules& rules) {
    Push(line.nx, line.ny, (y - segment.At(line, x)) * line.ny, rules);
  }

  // The same bits as KeepOff and Advance, where floors are level and the sky is open.
  void KeepOffLevel(T floor, const Rules& rules) {
    T impulse = Max(-(y - floor) * rules.rate - v, T{}), limit = rules.friction * impulse;
    u -= Clip(u, -limit, limit);
    v += impulse;
  }

  void AdvanceLevel(const Segment<T>& segment, const Rules& rules) {
    x = Clip(x + rules.dt * u, segment.left, segment.right);
    y = Max(y + rules.dt * v, segment.floor.height);
  }

  void Advance(const Segment<T>& segment, const Rules& rules) {
    x = Clip(x + rules.dt * u, segment.left, segment.right);
    y = Clip(y + rules.dt * v, segment.At(segment.floor, x), segment.At(segment.ceiling, x));
  }
};
