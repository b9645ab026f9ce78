// The race of dynamics.py, for a heat: walkers strung together, about a hundred joints in all.
//
// A heat stays in the L1 cache for its whole race. Joints go eight at a time, and so do the links
// that they own: a link shares a lane with its owner, so only its far end needs a gather and a
// scatter. Lanes never mix, and each joint adds up its forces in one fixed order, so a walker's
// result has the same bits in any heat.
#pragma once

#include "walker.h"

struct Joints {
  Motion<Wide> motion;
  Wide fx, fy;  // From the links that they own.
  Segment<Wide> here;
  int segment[kLanes], walker[kLanes];
};

struct Links {
  Wide rest, sine, cosine;
  Wide dx, dy, square, closing;  // Passed from one stage of a step to the next.
  uint16_t other[kLanes];        // Twice the far joint's index, which saves a shift.
  Joints* owners;
};

class Heat {
 public:
  Heat(const Inputs& in, int begin, int end) : in_(in), rules_(in.rules) {
    for (int index = begin; index < end; ++index) {
      Walker walker(in, index);
      in.displacement[index] = 0;
      in.fits[index] = walker.fits;
      for (int step = 0; in.path && !walker.fits && step <= in.steps; ++step) {
        Record(walker, step, [](const Joint& joint) { return Pair{joint.x, joint.y}; });
      }
      if (walker.fits && !walker.joints.empty()) walkers_.push_back(std::move(walker));
    }
    LayOut();
  }

  void Race() {
    if (walkers_.empty()) return;
    auto now = [this](const Joint& joint) {
      const Motion<Wide>& motion = joints_[joint.place / kLanes].motion;
      return Pair{motion.x[joint.place % kLanes], motion.y[joint.place % kLanes]};
    };
    for (int step = 0; step <= in_.steps; ++step) {
      if (in_.path) {
        for (const Walker& walker : walkers_) Record(walker, step, now);
      }
      if (step == in_.steps) break;
      // Short loops, one after another, let the processor overlap many groups' square roots.
      MeasureLinks();
      PullLinks(in_.rhythm[2 * step], in_.rhythm[2 * step + 1]);
      ScatterPulls();
      is_level_ ? Accelerate<true>() : Accelerate<false>();
      is_level_ ? Advance<true>() : Advance<false>();
    }
    for (const Walker& walker : walkers_) {
      double moved = 0;
      for (const Joint& joint : walker.joints) moved += double(now(joint)[0]) - joint.x;
      in_.displacement[walker.index] = moved / walker.joints.size();
    }
  }

 private:
  using LoosePair = Pair __attribute__((may_alias));
  using LooseQuad = Quad __attribute__((may_alias));

  // Joints that own the most links come first, so that the n-th links of all fill whole groups.
  void LayOut() {
    std::vector<std::pair<const Walker*, Joint*>> order;
    for (Walker& walker : walkers_) {
      for (Joint& joint : walker.joints) order.emplace_back(&walker, &joint);
    }
    std::stable_sort(order.begin(), order.end(), [](const auto& a, const auto& b) {
      return a.second->links.size() > b.second->links.size();
    });
    joints_.resize((order.size() + kLanes - 1) / kLanes);
    for (size_t place = 0; place < joints_.size() * kLanes; ++place) {
      Joints& group = joints_[place / kLanes];
      const int lane = place % kLanes;
      if (place >= order.size()) {  // A spare joint, lying on a floor of its own.
        Enter(group, lane, 0, {-1, 1, {0, 0, 0, 1}, {kSky, 0, 0, -1}});
        continue;
      }
      const auto [walker, joint] = order[place];
      joint->place = place;
      group.walker[lane] = walker->index;
      group.motion.x[lane] = joint->x, group.motion.y[lane] = joint->y;
      Enter(group, lane, joint->segment, in_.TerrainOf(walker->index).LookUp(joint->segment));
    }

    auto owns = [&](size_t place, size_t n) {
      return place < order.size() && n < order[place].second->links.size();
    };
    for (size_t n = 0; owns(0, n); ++n) {
      for (size_t first = 0; owns(first, n); first += kLanes) {
        Links& group = links_.emplace_back();
        group.owners = &joints_[first / kLanes];
        for (size_t lane = 0, place = first; lane < kLanes; ++lane, ++place) {
          group.other[lane] = 2 * place;  // A spare link joins a joint to itself.
          if (!owns(place, n)) continue;
          const Link& link = order[place].second->links[n];
          group.other[lane] = 2 * order[place].first->joints[link.other].place;
          group.rest[lane] = link.rest, group.sine[lane] = link.sine;
          group.cosine[lane] = link.cosine;
        }
      }
    }
    state_.resize(joints_.size() * 4);
    force_.resize(joints_.size() * 2);
    for (size_t k = 0; k < joints_.size(); ++k) Publish(joints_[k].motion, &state_[4 * k]);
  }

  void Enter(Joints& group, int lane, int segment, const Segment<float>& ground) {
    auto copy = [lane](Line<Wide>& to, const Line<float>& from) {
      to.height[lane] = from.height, to.slope[lane] = from.slope;
      to.nx[lane] = from.nx, to.ny[lane] = from.ny;
    };
    group.segment[lane] = segment;
    group.here.left[lane] = ground.left, group.here.right[lane] = ground.right;
    copy(group.here.floor, ground.floor);
    copy(group.here.ceiling, ground.ceiling);
    has_ceiling_ |= ground.ceiling.height < kSky;
    is_level_ &= !has_ceiling_ && ground.floor.slope == 0;
  }

  void MeasureLinks() {
    const char* state = reinterpret_cast<const char*>(state_.data());
    for (Links& group : links_) {
      auto far = [&](int k) {
        return *reinterpret_cast<const LooseQuad*>(state + 8 * size_t(group.other[k]));
      };
      const Wide a = Join(far(0), far(4)), b = Join(far(1), far(5));
      const Wide c = Join(far(2), far(6)), d = Join(far(3), far(7));
      const Wide xu[2] = {Evens(a, b), Evens(c, d)}, yv[2] = {Odds(a, b), Odds(c, d)};
      const Motion<Wide>& near = group.owners->motion;
      const Wide dx = Evens(xu[0], xu[1]) - near.x, du = Odds(xu[0], xu[1]) - near.u;
      const Wide dy = Evens(yv[0], yv[1]) - near.y, dv = Odds(yv[0], yv[1]) - near.v;
      group.dx = dx, group.dy = dy;
      group.square = Fma(dx, dx, Fma(dy, dy, Splat(TINY)));
      group.closing = Fma(dx, du, dy * dv);
    }
  }

  // Leaves each link's force in `square` and `closing`, as (x, y) pairs.
  void PullLinks(float sine, float cosine) {
    const Wide stiffness = Splat(rules_.stiffness), damping = Splat(rules_.damping);
    for (Links& group : links_) {
      const Wide target =
          Fma(group.sine, Splat(sine), Fma(group.cosine, Splat(cosine), group.rest));
      const Wide stretch = Fma(-stiffness * target, Sqrt(group.square), damping * group.closing);
      const Wide pull = stiffness + stretch / group.square;
      const Wide fx = pull * group.dx, fy = pull * group.dy;
      group.owners->fx += fx, group.owners->fy += fy;
      group.square = WeaveLow(fx, fy), group.closing = WeaveHigh(fx, fy);
    }
  }

  void ScatterPulls() {
    constexpr int kWoven[kLanes] = {0, 1, 4, 5, 2, 3, 6, 7};  // Where weaving put each lane.
    float* force = reinterpret_cast<float*>(force_.data());
    for (const Links& group : links_) {
      const LoosePair* pulls = reinterpret_cast<const LoosePair*>(&group.square);
      for (int k = 0; k < kLanes; ++k) {
        *reinterpret_cast<LoosePair*>(force + group.other[k]) += pulls[kWoven[k]];
      }
    }
  }

  template <bool kLevel> void Accelerate() {
    const Rules rules = rules_;
    Wide* force = force_.data();
    for (Joints& group : joints_) {
      Motion<Wide> motion = group.motion;
      const Wide fx = group.fx - SHUFFLE(force[0], force[1], 0, 2, 4, 6, 8, 10, 12, 14);
      const Wide fy = group.fy - SHUFFLE(force[0], force[1], 1, 3, 5, 7, 9, 11, 13, 15);
      group.fx = group.fy = force[0] = force[1] = Wide{};
      force += 2;
      motion.u = Fma(Splat(rules.dt), fx, motion.u);
      motion.v = Fma(Splat(rules.dt), fy - rules.gravity, motion.v);
      if (kLevel) {
        motion.KeepOffLevel(group.here.floor.height, rules);
      } else {
        motion.KeepOff(group.here, group.here.floor, rules);
        if (has_ceiling_) motion.KeepOff(group.here, group.here.ceiling, rules);
      }
      group.motion.u = motion.u, group.motion.v = motion.v;
    }
    for (Joints& group : joints_) {
      const Wide target = group.motion.x + rules.dt * group.motion.u;
      int leaving = Bits((target > group.here.right) | (target < group.here.left));
      for (; leaving; leaving &= leaving - 1) Cross(group, __builtin_ctz(leaving));
    }
  }

  template <bool kLevel> void Advance() {
    const Rules rules = rules_;
    Wide* state = state_.data();
    for (Joints& group : joints_) {
      Motion<Wide>& motion = group.motion;
      kLevel ? motion.AdvanceLevel(group.here, rules) : motion.Advance(group.here, rules);
      Publish(group.motion, state);
      state += 4;
    }
  }

  // One joint is about to leave its segment: it meets a wall, or the next floor and ceiling.
  __attribute__((noinline)) void Cross(Joints& group, int lane) {
    const Motion<Wide>& all = group.motion;
    Motion<float> joint{all.x[lane], all.y[lane], all.u[lane], all.v[lane]};
    const int side = joint.u > 0 ? 1 : -1, next = group.segment[lane] + side;
    const float border = side > 0 ? group.here.right[lane] : group.here.left[lane];
    const Segment<float> beyond = in_.TerrainOf(group.walker[lane]).LookUp(next);
    const float height = joint.y + joint.v * (border - joint.x) / joint.u;
    if (height < beyond.At(beyond.floor, border) - SLACK ||
        height > beyond.At(beyond.ceiling, border) + SLACK) {
      joint.Push(-side, 0, side * (border - joint.x), rules_);
    } else {
      joint.KeepOff(beyond, beyond.floor, rules_);
      joint.KeepOff(beyond, beyond.ceiling, rules_);
      if (side * (joint.x + rules_.dt * joint.u - border) > 0) Enter(group, lane, next, beyond);
    }
    group.motion.u[lane] = joint.u, group.motion.v[lane] = joint.v;
  }

  // Links read a joint's (x, y, u, v) with one load, from this transposed copy.
  static void Publish(const Motion<Wide>& m, Wide* state) {
    const Wide xu[2] = {WeaveLow(m.x, m.u), WeaveHigh(m.x, m.u)};
    const Wide yv[2] = {WeaveLow(m.y, m.v), WeaveHigh(m.y, m.v)};
    for (int half = 0; half < 2; ++half) {
      const Wide a = WeaveLow(xu[half], yv[half]), b = WeaveHigh(xu[half], yv[half]);
      state[half] = SHUFFLE(a, b, 0, 1, 2, 3, 8, 9, 10, 11);
      state[half + 2] = SHUFFLE(a, b, 4, 5, 6, 7, 12, 13, 14, 15);
    }
  }

  template <class Where> void Record(const Walker& walker, int step, Where where) const {
    float* point = in_.path + 2 * (size_t(walker.index) * (in_.steps + 1) + step) * in_.joints;
    for (const Joint& joint : walker.joints) {
      const Pair position = where(joint);
      *point++ = position[0], *point++ = position[1];
    }
  }

  static constexpr float kSky = 1e8f;

  const Inputs& in_;
  const Rules rules_;
  std::vector<Walker> walkers_;
  std::vector<Joints> joints_;
  std::vector<Links> links_;
  std::vector<Wide> state_;  // (x, y, u, v) of each joint
  std::vector<Wide> force_;  // (x, y) for each joint, to subtract: from the links that end at it
  bool has_ceiling_ = false, is_level_ = true;  // Of all the segments entered so far.
};
