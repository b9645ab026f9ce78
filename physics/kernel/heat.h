// The race of dynamics.py, for a heat: walkers strung together, about a hundred joints in all.
//
// A heat stays in the L1 cache for its whole race. Links and joints go eight at a time. Lanes
// never mix, and each joint adds up its forces in one fixed order, so a walker's result has the
// same bits in any heat.
//
// MAX_STRAIN, MAX_AMPLITUDE, TINY and SLACK come from Python, as compiler flags.
#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

#include "contact.h"

struct Inputs {
  int walkers, joints, links, terrains, segments, steps;
  const float *position, *nudge, *amplitude, *phase, *table, *period, *rhythm;
  const bool* joint_mask;
  const int32_t* ends;
  Rules rules;
  float *displacement, *path;
  bool* fits;

  int JointsOf(int walker) const {
    const bool* mask = joint_mask + size_t(walker) * joints;
    return std::find(mask, mask + joints, false) - mask;
  }

  Terrain TerrainOf(int walker) const {
    size_t row = terrains == 1 ? 0 : walker;
    return {table + row * segments * 6, segments, period[row]};
  }
};

struct Link {
  int first, second;
  float rest, sine, cosine;
};

struct Links {
  Wide rest, sine, cosine;
  uint16_t first[kLanes], second[kLanes];
};

struct Joints {
  Motion<Wide> motion;
  Segment<Wide> here;
  int segment[kLanes], walker[kLanes];
};

class Heat {
 public:
  explicit Heat(const Inputs& in) : in_(in), rules_(in.rules) {}

  void Race(int begin, int end) {
    std::vector<std::vector<Link>> wiring;
    for (int walker = begin; walker < end; ++walker) {
      if (Place(walker)) wiring.push_back(Wire(runners_.back()));
    }
    if (runners_.empty()) return;
    StringLinks(wiring);
    state_.resize(joints_.size() * 4);
    force_.resize(joints_.size() * 2);
    for (size_t group = 0; group < joints_.size(); ++group) Publish(group);
    for (int step = 0; step <= in_.steps; ++step) {
      if (in_.path) Record(step);
      if (step == in_.steps) break;
      PullLinks(in_.rhythm[2 * step], in_.rhythm[2 * step + 1]);
      has_ceiling_ ? MoveJoints<true>() : MoveJoints<false>();
    }
    for (const Runner& runner : runners_) {
      in_.displacement[runner.walker] = (SumOfX(runner) - runner.start) / runner.joints;
    }
  }

 private:
  struct Runner {
    int walker, offset, joints;
    double start;
  };

  // Adds the walker at rest on the ground. False if it is padding, or does not fit.
  bool Place(int walker) {
    const int count = in_.JointsOf(walker);
    in_.displacement[walker] = 0;
    in_.fits[walker] = true;
    if (count == 0) return false;
    const Terrain terrain = in_.TerrainOf(walker);
    const size_t base = size_t(walker) * in_.joints * 2;
    std::vector<float> x(count), y(count);
    std::vector<int> segment(count);
    for (int j = 0; j < count; ++j) {
      x[j] = in_.position[base + 2 * j] + in_.nudge[base + 2 * j];
      y[j] = in_.position[base + 2 * j + 1] + in_.nudge[base + 2 * j + 1];
    }
    const auto [low, high] = std::minmax_element(x.begin(), x.end());
    float middle = (*low + *high) / 2, lift = -INFINITY;
    for (int j = 0; j < count; ++j) {
      segment[j] = terrain.Locate(x[j] -= middle);
      const Segment<float> ground = terrain.LookUp(segment[j]);
      lift = std::max(lift, ground.At(ground.floor, x[j]) - y[j]);
    }
    for (int j = 0; j < count; ++j) {
      const Segment<float> ground = terrain.LookUp(segment[j]);
      in_.fits[walker] &= (y[j] += lift) <= ground.At(ground.ceiling, x[j]);
    }
    if (!in_.fits[walker]) {
      for (int step = 0; in_.path && step <= in_.steps; ++step) {
        for (int j = 0; j < count; ++j) Plot(walker, step, j, x[j], y[j]);
      }
      return false;
    }

    runners_.push_back({walker, used_, count, 0});
    joints_.resize((used_ + count + kLanes - 1) / kLanes);
    for (int j = 0; j < count; ++j, ++used_) {
      Joints& group = joints_[used_ / kLanes];
      const int lane = used_ % kLanes;
      group.walker[lane] = walker;
      group.motion.x[lane] = x[j];
      group.motion.y[lane] = y[j];
      Enter(group, lane, segment[j], terrain.LookUp(segment[j]));
    }
    runners_.back().start = SumOfX(runners_.back());
    return true;
  }

  std::vector<Link> Wire(const Runner& runner) const {
    const float* position = in_.position + size_t(runner.walker) * in_.joints * 2;
    std::vector<Link> links;
    for (size_t k = size_t(runner.walker) * in_.links, end = k + in_.links; k < end; ++k) {
      const int a = in_.ends[2 * k], b = in_.ends[2 * k + 1];
      if (a == b || std::min(a, b) < 0 || std::max(a, b) >= runner.joints) continue;
      const float dx = position[2 * b] - position[2 * a];
      const float dy = position[2 * b + 1] - position[2 * a + 1];
      const float rest = std::sqrt(dx * dx + dy * dy + TINY);
      const float limit = std::min(MAX_STRAIN * rest, MAX_AMPLITUDE);
      const float amplitude = Clip(in_.amplitude[k], -limit, limit);
      links.push_back({runner.offset + a, runner.offset + b, rest,
                       amplitude * std::cos(in_.phase[k]), amplitude * std::sin(in_.phase[k])});
    }
    return links;
  }

  // The walkers take turns, so that neighbouring links seldom wait to add to the same joint.
  // Spare lanes link a spare joint to itself.
  void StringLinks(const std::vector<std::vector<Link>>& wiring) {
    std::vector<Link> order;
    for (size_t turn = 0; turn < size_t(in_.links); ++turn) {
      for (const auto& links : wiring) {
        if (turn < links.size()) order.push_back(links[turn]);
      }
    }
    joints_.resize(used_ / kLanes + 1);
    while (order.size() % kLanes) order.push_back({used_, used_, 0, 0, 0});
    links_.resize(order.size() / kLanes);
    for (size_t k = 0; k < order.size(); ++k) {
      Links& group = links_[k / kLanes];
      const int lane = k % kLanes;
      group.first[lane] = order[k].first;
      group.second[lane] = order[k].second;
      group.rest[lane] = order[k].rest;
      group.sine[lane] = order[k].sine;
      group.cosine[lane] = order[k].cosine;
    }
    for (int spare = used_; spare < int(joints_.size()) * kLanes; ++spare) {
      Enter(joints_.back(), spare % kLanes, 0, {-1, 1, {0, 0, 0, 1}, {kSky, 0, 0, -1}});
    }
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
  }

  void PullLinks(float sine, float cosine) {
    using Loose = Pair __attribute__((may_alias));
    using LooseQuad = Quad __attribute__((may_alias));
    const LooseQuad* state = reinterpret_cast<const LooseQuad*>(state_.data());
    Loose* force = reinterpret_cast<Loose*>(force_.data());
    const float stiffness = rules_.stiffness, damping = rules_.damping;
    // Forces are all worked out before any is added, so that the two loops each run unstalled.
    pulls_.resize(2 * links_.size());
    Wide* pulls = pulls_.data();
    for (const Links& group : links_) {
      Wide gap[4];  // (dx, dy, du, dv) of links k and k + 4
      for (int k = 0; k < 4; ++k) {
        gap[k] = Join(state[group.second[k]], state[group.second[k + 4]]) -
                 Join(state[group.first[k]], state[group.first[k + 4]]);
      }
      const Wide even[2] = {Evens(gap[0], gap[1]), Evens(gap[2], gap[3])};
      const Wide odd[2] = {Odds(gap[0], gap[1]), Odds(gap[2], gap[3])};
      const Wide dx = Evens(even[0], even[1]), du = Odds(even[0], even[1]);
      const Wide dy = Evens(odd[0], odd[1]), dv = Odds(odd[0], odd[1]);
      const Wide target = group.rest + group.sine * sine + group.cosine * cosine;
      const Wide inverse = 1 / Sqrt(dx * dx + dy * dy + TINY);
      const Wide pull =
          stiffness + inverse * (damping * (dx * du + dy * dv) * inverse - stiffness * target);
      *pulls++ = WeaveLow(pull * dx, pull * dy);
      *pulls++ = WeaveHigh(pull * dx, pull * dy);
    }
    const Loose* pairs = reinterpret_cast<const Loose*>(pulls_.data());
    for (const Links& group : links_) {
#pragma GCC unroll 8
      for (int k = 0; k < kLanes; ++k) {
        const Pair pair = pairs[kWoven[k]];
        force[group.first[k]] += pair;
        force[group.second[k]] -= pair;
      }
      pairs += kLanes;
    }
  }

  template <bool kCeiling> void MoveJoints() {
    const Rules rules = rules_;
    for (size_t index = 0; index < joints_.size(); ++index) {
      Joints& group = joints_[index];
      Wide &low = force_[2 * index], &high = force_[2 * index + 1];
      Motion<Wide> motion = group.motion;
      motion.u += rules.dt * SHUFFLE(low, high, 0, 2, 4, 6, 8, 10, 12, 14);
      motion.v += rules.dt * (SHUFFLE(low, high, 1, 3, 5, 7, 9, 11, 13, 15) - rules.gravity);
      low = high = Wide{};
      motion.KeepOff(group.here, group.here.floor, rules);
      if (kCeiling) motion.KeepOff(group.here, group.here.ceiling, rules);
      const Wide target = motion.x + rules.dt * motion.u;
      if (int leaving = Bits((target > group.here.right) | (target < group.here.left))) {
        group.motion = motion;
        for (; leaving; leaving &= leaving - 1) Cross(group, __builtin_ctz(leaving));
        motion = group.motion;
      }
      motion.Advance(group.here, rules);
      group.motion = motion;
      Publish(index);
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
  void Publish(size_t index) {
    const Motion<Wide>& m = joints_[index].motion;
    const Wide xu[2] = {WeaveLow(m.x, m.u), WeaveHigh(m.x, m.u)};
    const Wide yv[2] = {WeaveLow(m.y, m.v), WeaveHigh(m.y, m.v)};
    Wide* state = &state_[4 * index];
    for (int half = 0; half < 2; ++half) {
      const Wide a = WeaveLow(xu[half], yv[half]), b = WeaveHigh(xu[half], yv[half]);
      state[half] = SHUFFLE(a, b, 0, 1, 2, 3, 8, 9, 10, 11);
      state[half + 2] = SHUFFLE(a, b, 4, 5, 6, 7, 12, 13, 14, 15);
    }
  }

  void Record(int step) const {
    for (const Runner& runner : runners_) {
      for (int j = 0, at = runner.offset; j < runner.joints; ++j, ++at) {
        const Motion<Wide>& motion = joints_[at / kLanes].motion;
        Plot(runner.walker, step, j, motion.x[at % kLanes], motion.y[at % kLanes]);
      }
    }
  }

  void Plot(int walker, int step, int joint, float x, float y) const {
    float* point = in_.path + 2 * ((size_t(walker) * (in_.steps + 1) + step) * in_.joints + joint);
    point[0] = x, point[1] = y;
  }

  double SumOfX(const Runner& runner) const {
    double sum = 0;
    for (int at = runner.offset; at < runner.offset + runner.joints; ++at) {
      sum += joints_[at / kLanes].motion.x[at % kLanes];
    }
    return sum;
  }

  static constexpr float kSky = 1e8f;
  static constexpr int kWoven[kLanes] = {0, 1, 4, 5, 2, 3, 6, 7};  // Where weaving puts each lane.

  const Inputs& in_;
  const Rules rules_;
  std::vector<Runner> runners_;
  std::vector<Joints> joints_;
  std::vector<Links> links_;
  std::vector<Wide> state_, force_, pulls_;
  int used_ = 0;
  bool has_ceiling_ = false;
};
