// One walker of a batch, set down at rest on its terrain, as in dynamics.py.
#pragma once

#include <algorithm>
#include <vector>

#include "inputs.h"

struct Link {
  int other;  // The joint at its far end.
  Spring<float> spring;
};

struct Joint {
  float x, y;
  int segment;
  std::vector<Link> links;  // Each link belongs to one of its two joints.
  int slot;                 // Its index in the chunk.
};

struct Walker {
  int index;
  bool fits = true;
  int contact_steps = 0;  // The steps so far in which any joint touched.
  std::vector<Joint> joints;

  Walker(const Inputs& in, int index) : index(index), joints(in.JointsOf(index)) {
    Place(in);
    Connect(in);
  }

 private:
  void Place(const Inputs& in) {
    const Terrain terrain = in.TerrainOf(index);
    float low = INFINITY, high = -INFINITY, lift = -INFINITY;
    for (Joint& joint : joints) {
      const Motion<float> start = in.StartOf(index, &joint - joints.data());
      joint.x = start.x, joint.y = start.y;
      low = Min(low, joint.x), high = Max(high, joint.x);
    }
    for (Joint& joint : joints) {
      joint.x -= (low + high) / 2;
      joint.segment = terrain.Locate(joint.x);
      const Segment<float> ground = terrain.LookUp(joint.segment);
      lift = Max(lift, ground.At<false>(ground.floor, joint.x) - joint.y);
    }
    for (Joint& joint : joints) {
      joint.y += lift;
      const Segment<float> ground = terrain.LookUp(joint.segment);
      fits &= joint.y <= ground.At<false>(ground.ceiling, joint.x);
    }
  }

  void Connect(const Inputs& in) {
    for (int link = 0; link < in.links; ++link) {
      int a = in.EndsOf(index, link)[0], b = in.EndsOf(index, link)[1];
      if (!Inputs::IsLink(a, b, joints.size())) continue;
      if (joints[a].links.size() > joints[b].links.size()) std::swap(a, b);
      joints[a].links.push_back({b, in.SpringOf(index, link)});
    }
  }
};
