// The race of dynamics.py, for a chunk: several walkers, of one or two hundred joints in all.
//
// A chunk stays in the L1 cache for its whole race. Joints go a vector at a time, and so do the
// links that they own: a link shares a lane with its owner, so only its far end needs a gather and
// a scatter. Lanes never mix, and each joint adds up its forces in one fixed order, so a walker's
// result has the same bits in any chunk, and with any number of lanes.
#pragma once

#include "walker.h"

struct JointGroup {
  Motion<Vector> motion;
  Vector fx, fy;  // From the links that they own.
  Mask contacts;  // A bit for each step since they were last counted, set if the joint touched.
  Segment<Vector> here;
  int segment[kLanes], walker[kLanes];
};

struct LinkGroup {
  Spring<Vector> spring;
  Gap<Vector> gap;         // Passed from one stage of a step to the next.
  uint16_t other[kLanes];  // Twice the far joint's `Place`, which saves a shift.
  JointGroup* owners;
};

// Where a joint lies in `state_` and `force_`: the order that transposing within blocks gives.
constexpr int Place(int slot) {
  const int lane = slot % kLanes;
  return slot - lane + lane % 4 * (kLanes / 4) + lane / 4;
}
template <int kAxis> constexpr int ForceOn(int lane) { return 2 * Place(lane) + kAxis; }

class Chunk {
 public:
  Chunk(const Inputs& in, int begin, int end) : in_(in), constants_(*in.constants) {
    for (int index = begin; index < end; ++index) {
      Walker walker(in, index);
      in.displacement[index] = in.energy[index] = in.airborne[index] = 0;
      in.fits[index] = walker.fits;
      if (!walker.fits) Record(walker, in.FinalOf(index));
      for (int step = 0; in.trajectory && !walker.fits && step <= in.steps; ++step) {
        Record(walker, in.FrameOf(index, step));
      }
      if (walker.fits && !walker.joints.empty()) walkers_.push_back(std::move(walker));
    }
    AssignLanes();
  }

  void Race() {
    if (walkers_.empty()) return;
    for (int step = 0; step <= in_.steps; ++step) {
      if (in_.trajectory) {
        for (const Walker& walker : walkers_) Record(walker, in_.FrameOf(walker.index, step));
      }
      if (step % kContactBits == 0 || step == in_.steps) CountContacts();
      if (step == in_.steps) break;
      const int32_t step_bit = 1u << (step % kContactBits);
      // Short loops, one after another, let the processor overlap many groups' square roots.
      MeasureLinks();
      SpringForces(in_.WaveAt(step));
      ScatterForces();
      is_level_ ? Accelerate<true>(step_bit) : Accelerate<false>(step_bit);
      is_level_ ? Advance<true>() : Advance<false>();
    }
    WriteResults();
  }

 private:
  using AliasedFloat2 = Float2 __attribute__((may_alias));
  using AliasedFloat4 = Float4 __attribute__((may_alias));

  // A walker's joints lie in many groups, so their contacts are combined for many steps at once.
  void CountContacts() {
    for (Walker& walker : walkers_) {
      uint32_t touched = 0;
      for (const Joint& joint : walker.joints) {
        touched |= joints_[joint.slot / kLanes].contacts[joint.slot % kLanes];
      }
      walker.contact_steps += __builtin_popcount(touched);
    }
    for (JointGroup& group : joints_) group.contacts = Mask{};
  }

  void WriteResults() const {
    std::vector<Vector> work(joints_.size());  // Of the links that each joint owns.
    for (const LinkGroup& group : links_) work[group.owners - joints_.data()] += group.spring.work;
    for (const Walker& walker : walkers_) {
      double moved = 0, total_work = 0;
      for (const Joint& joint : walker.joints) {
        moved += double(Position(joint)[0]) - joint.x;
        total_work += work[joint.slot / kLanes][joint.slot % kLanes];
      }
      in_.Report(walker.index, walker.joints.size(), moved, total_work, walker.contact_steps);
      Record(walker, in_.FinalOf(walker.index));
    }
  }

  // Joints that own the most links come first, so that the n-th links of all fill whole groups.
  void AssignLanes() {
    std::vector<std::pair<const Walker*, Joint*>> order;
    for (Walker& walker : walkers_) {
      for (Joint& joint : walker.joints) order.emplace_back(&walker, &joint);
    }
    std::stable_sort(order.begin(), order.end(), [](const auto& a, const auto& b) {
      return a.second->links.size() > b.second->links.size();
    });
    joints_.resize((order.size() + kLanes - 1) / kLanes);
    for (size_t slot = 0; slot < joints_.size() * kLanes; ++slot) {
      JointGroup& group = joints_[slot / kLanes];
      const int lane = slot % kLanes;
      if (slot >= order.size()) {  // A padding joint, lying on a floor of its own.
        SetSegment(group, lane, 0, {-1, 1, {0, 0, 0, 1}, {kNoCeiling, 0, 0, -1}});
        continue;
      }
      const auto [walker, joint] = order[slot];
      joint->slot = slot;
      group.walker[lane] = walker->index;
      group.motion.x[lane] = joint->x, group.motion.y[lane] = joint->y;
      SetSegment(group, lane, joint->segment, in_.TerrainOf(walker->index).LookUp(joint->segment));
    }

    auto owns = [&](size_t slot, size_t n) {
      return slot < order.size() && n < order[slot].second->links.size();
    };
    for (size_t n = 0; owns(0, n); ++n) {
      for (size_t first = 0; owns(first, n); first += kLanes) {
        LinkGroup& group = links_.emplace_back();
        group.owners = &joints_[first / kLanes];
        for (size_t lane = 0, slot = first; lane < kLanes; ++lane, ++slot) {
          group.other[lane] = 2 * Place(slot);  // A padding link joins a joint to itself.
          if (!owns(slot, n)) continue;
          const Link& link = order[slot].second->links[n];
          group.other[lane] = 2 * Place(order[slot].first->joints[link.other].slot);
          group.spring.rest[lane] = link.spring.rest, group.spring.sine[lane] = link.spring.sine;
          group.spring.cosine[lane] = link.spring.cosine;
        }
      }
    }
    state_.resize(joints_.size() * 4);
    force_.resize(joints_.size() * 2);
    for (size_t k = 0; k < joints_.size(); ++k) StoreTransposed(joints_[k].motion, &state_[4 * k]);
  }

  void SetSegment(JointGroup& group, int lane, int segment, const Segment<float>& ground) {
    auto copy = [lane](Line<Vector>& to, const Line<float>& from) {
      to.height[lane] = from.height, to.slope[lane] = from.slope;
      to.nx[lane] = from.nx, to.ny[lane] = from.ny;
    };
    group.segment[lane] = segment;
    group.here.left[lane] = ground.left, group.here.right[lane] = ground.right;
    copy(group.here.floor, ground.floor);
    copy(group.here.ceiling, ground.ceiling);
    has_ceiling_ |= ground.ceiling.height < kNoCeiling;
    is_level_ &= !has_ceiling_ && ground.floor.slope == 0;
  }

  void MeasureLinks() {
    const char* state = reinterpret_cast<const char*>(state_.data());
    for (LinkGroup& group : links_) {
      auto far = [&](int k) {
        return *reinterpret_cast<const AliasedFloat4*>(state + 8 * size_t(group.other[k]));
      };
      const Vector a = Concat(far, 0), b = Concat(far, 1);
      const Vector c = Concat(far, 2), d = Concat(far, 3);
      const Vector xu[2] = {Evens(a, b), Evens(c, d)}, yv[2] = {Odds(a, b), Odds(c, d)};
      group.gap = Gap<Vector>::Between(
          group.owners->motion,
          {Evens(xu[0], xu[1]), Evens(yv[0], yv[1]), Odds(xu[0], xu[1]), Odds(yv[0], yv[1])});
    }
  }

  // Leaves each link's force in `square` and `stretch_rate`, as (x, y) pairs.
  void SpringForces(const Wave wave) {
    const Constants constants = constants_;
    for (LinkGroup& group : links_) {
      const Vector tension = group.spring.Pull(group.gap, wave, constants);
      const Vector fx = tension * group.gap.dx, fy = tension * group.gap.dy;
      group.owners->fx += fx, group.owners->fy += fy;
      group.gap.square = InterleaveLow(fx, fy), group.gap.stretch_rate = InterleaveHigh(fx, fy);
    }
  }

  void ScatterForces() {
    float* force = reinterpret_cast<float*>(force_.data());
    for (const LinkGroup& group : links_) {
      const AliasedFloat2* forces = reinterpret_cast<const AliasedFloat2*>(&group.gap.square);
      for (int k = 0; k < kLanes; ++k) {
        const int interleaved = k % 4 / 2 * (kLanes / 2) + k / 4 * 2 + k % 2;
        *reinterpret_cast<AliasedFloat2*>(force + group.other[k]) += forces[interleaved];
      }
    }
  }

  template <bool kLevel> void Accelerate(int32_t step_bit) {
    const Constants constants = constants_;
    Vector* force = force_.data();
    for (JointGroup& group : joints_) {
      Motion<Vector> motion = group.motion;
      const Vector fx = group.fx - Shuffle<ForceOn<0>>(force[0], force[1]);
      const Vector fy = group.fy - Shuffle<ForceOn<1>>(force[0], force[1]);
      group.fx = group.fy = force[0] = force[1] = Vector{};
      force += 2;
      motion.Accelerate(fx, fy, constants);
      Vector impulse;
      if (kLevel) {
        impulse = motion.CollideLevel(group.here.floor.height, constants);
      } else {
        impulse = motion.Collide(group.here, group.here.floor, constants);
        if (has_ceiling_) impulse += motion.Collide(group.here, group.here.ceiling, constants);
      }
      group.contacts |= (impulse > 0) & step_bit;
      group.motion.u = motion.u, group.motion.v = motion.v;
    }
    for (JointGroup& group : joints_) {
      int leaving = MoveMask(group.motion.IsLeaving(group.here, constants));
      for (; leaving; leaving &= leaving - 1) CrossBorder(group, __builtin_ctz(leaving), step_bit);
    }
  }

  template <bool kLevel> void Advance() {
    const Constants constants = constants_;
    Vector* state = state_.data();
    for (JointGroup& group : joints_) {
      Motion<Vector>& motion = group.motion;
      kLevel ? motion.AdvanceLevel(group.here, constants) : motion.Advance(group.here, constants);
      StoreTransposed(group.motion, state);
      state += 4;
    }
  }

  __attribute__((noinline)) void CrossBorder(JointGroup& group, int lane, int32_t step_bit) {
    const Motion<Vector>& all = group.motion;
    Motion<float> joint{all.x[lane], all.y[lane], all.u[lane], all.v[lane]};
    const Crossing crossing(joint, group.segment[lane], group.here.left[lane],
                            group.here.right[lane], in_.TerrainOf(group.walker[lane]), constants_);
    if (crossing.enters) SetSegment(group, lane, crossing.next, crossing.beyond);
    if (crossing.impulse > 0) group.contacts[lane] |= step_bit;
    group.motion.u[lane] = joint.u, group.motion.v[lane] = joint.v;
  }

  // Links read a joint's (x, y, u, v) with one load, from this transposed copy.
  static void StoreTransposed(const Motion<Vector>& m, Vector* state) {
    const Vector xu[2] = {InterleaveLow(m.x, m.u), InterleaveHigh(m.x, m.u)};
    const Vector yv[2] = {InterleaveLow(m.y, m.v), InterleaveHigh(m.y, m.v)};
    for (int half = 0; half < 2; ++half) {
      state[2 * half] = InterleaveLow(xu[half], yv[half]);
      state[2 * half + 1] = InterleaveHigh(xu[half], yv[half]);
    }
  }

  Float2 Position(const Joint& joint) const {
    const Motion<Vector>& motion = joints_[joint.slot / kLanes].motion;
    return Float2{motion.x[joint.slot % kLanes], motion.y[joint.slot % kLanes]};
  }

  // A walker that does not fit has no lanes, and stays where it was set down.
  void Record(const Walker& walker, float* out) const {
    for (const Joint& joint : walker.joints) {
      const Float2 position = walker.fits ? Position(joint) : Float2{joint.x, joint.y};
      *out++ = position[0], *out++ = position[1];
    }
  }

  const Inputs& in_;
  const Constants constants_;
  std::vector<Walker> walkers_;
  std::vector<JointGroup> joints_;
  std::vector<LinkGroup> links_;
  std::vector<Vector> state_;  // (x, y, u, v) of each joint
  std::vector<Vector> force_;  // (x, y) for each joint, to subtract: from the links that end at it
  bool has_ceiling_ = false, is_level_ = true;  // Of all the segments entered so far.
};
