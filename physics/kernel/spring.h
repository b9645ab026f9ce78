// A link's force and work, as in springs.py, for both kernels. T is a float or a Vector.
#pragma once

#include "contact.h"

// The oscillator at one step, and its change.
struct Wave {
  float sine, cosine, sine_change, cosine_change;
};

// From a link's owner to its far end.
template <class T> struct Gap {
  T dx, dy, square, stretch_rate;

  DEVICE static Gap Between(const Motion<T>& near, const Motion<T>& far) {
    const T dx = far.x - near.x, dy = far.y - near.y;
    const T du = far.u - near.u, dv = far.v - near.v;
    return {dx, dy, Fma(dx, dx, Fma(dy, dy, Broadcast<T>(EPSILON))), Fma(dx, du, dy * dv)};
  }
};

template <class T> struct Spring {
  T rest, sine, cosine;
  T work;  // So far, divided by the stiffness.

  // Takes one step. Returns the tension divided by the length.
  DEVICE T Pull(const Gap<T>& gap, const Wave& wave, const Constants& constants) {
    const T length = Sqrt(gap.square);
    const T target =
        Fma(sine, Broadcast<T>(wave.sine), Fma(cosine, Broadcast<T>(wave.cosine), rest));
    const T target_change = Fma(sine, Broadcast<T>(wave.sine_change), cosine * wave.cosine_change);
    work += Max((target - length) * target_change, T{});
    const T stretch =
        Fma(-constants.stiffness * target, length, constants.damping * gap.stretch_rate);
    return constants.stiffness + stretch / gap.square;
  }
};
