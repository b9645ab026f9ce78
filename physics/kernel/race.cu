// The race of dynamics.py on a GPU: a whole race in one launch, in registers and shared memory.
//
// A step has two phases. Each thread puts its links' forces in shared memory, and then adds up
// those on its joint and moves it. It adds them in the order of chunk.h, with no atomic additions,
// so a walker's result has the same bits in every run and in any batch.

#include "block.h"

extern __shared__ SharedJoint shared_memory[];

template <int kLinks> class Thread {
 public:
  DEVICE explicit Thread(const Inputs& in)
      : in_(in),
        constants_(*in.constants),
        shared_(shared_memory, blockDim.x, kLinks),
        joint_(threadIdx.x % in.joints),
        first_(threadIdx.x - joint_),
        walker_(blockIdx.x * (blockDim.x / in.joints) + threadIdx.x / in.joints),
        count_(walker_ < in.walkers ? in.JointsOf(walker_) : 0) {}

  // Every thread of the block must reach every barrier, whether or not it has a joint.
  DEVICE void Race() {
    Place();
    Connect();
    const float start = motion_.x;
    const int steps = __syncthreads_or(Moves()) || in_.trajectory ? in_.steps : 0;
    if (in_.trajectory) Record(in_.FrameOf(walker_, 0));
    for (int step = 0; step < steps; ++step) {
      PullLinks(in_.WaveAt(step));
      __syncthreads();
      if (Moves()) MoveJoint(1u << (step % kContactBits));
      if (in_.trajectory) Record(in_.FrameOf(walker_, step + 1));
      if ((step + 1) % kContactBits == 0 || step + 1 == steps) CountContacts();
      __syncthreads();
    }
    WriteResults(start);
  }

 private:
  struct Link {
    Spring<float> spring;
    int owner, far;  // The same, if there is no such link.
  };

  DEVICE bool HasJoint() const { return joint_ < count_; }
  DEVICE bool Moves() const { return fits_ && HasJoint(); }
  DEVICE bool Leads() const { return joint_ == 0 && walker_ < in_.walkers; }
  DEVICE int OwnLink(int n) const { return n * blockDim.x + threadIdx.x; }
  DEVICE int IndexOf(int link) const {
    return link / in_.joints * blockDim.x + first_ + link % in_.joints;
  }

  // The greatest of the values that the walker's joints give.
  DEVICE float Greatest(float value) const {
    shared_.joints[threadIdx.x].motion.x = value;
    __syncthreads();
    for (int k = 0; k < count_; ++k) value = Max(value, shared_.joints[first_ + k].motion.x);
    __syncthreads();
    return value;
  }

  // As `Walker::Place`.
  DEVICE void Place() {
    if (HasJoint()) motion_ = in_.StartOf(walker_, joint_);
    const float high = Greatest(motion_.x), low = -Greatest(-motion_.x);
    if (HasJoint()) {
      motion_.x -= (low + high) / 2;
      segment_ = in_.TerrainOf(walker_).Locate(motion_.x);
      here_ = in_.TerrainOf(walker_).LookUp(segment_);
    }
    motion_.y += Greatest(here_.At<false>(here_.floor, motion_.x) - motion_.y);
    const bool sticks_out = HasJoint() && !(motion_.y <= here_.At<false>(here_.ceiling, motion_.x));
    fits_ = Greatest(sticks_out) == 0;
    shared_.joints[threadIdx.x].motion = motion_;
    shared_.contacts[threadIdx.x] = 0;
  }

  DEVICE void Connect() {
    shared_.list_of[threadIdx.x] = {};
#pragma unroll
    for (int n = 0; n < kLinks; ++n) {
      const int link = n * in_.joints + joint_;
      Wiring wiring{};
      if (fits_ && count_ && link < in_.links) {
        const int a = in_.EndsOf(walker_, link)[0], b = in_.EndsOf(walker_, link)[1];
        if (Inputs::IsLink(a, b, count_)) {
          wiring = {Index(first_ + a), Index(first_ + b), 0, true};
          links_[n].spring = in_.SpringOf(walker_, link);
        }
      }
      shared_.links[OwnLink(n)].wiring = wiring;
    }
    __syncthreads();
    if (Leads()) ChooseOwners();
    __syncthreads();
    list_ = shared_.list_of[threadIdx.x];
#pragma unroll
    for (int n = 0; n < kLinks; ++n) {
      const Wiring wiring = shared_.links[OwnLink(n)].wiring;
      links_[n].owner = wiring.owner, links_[n].far = wiring.far;
      if (!wiring.exists) continue;
      const List owner = shared_.list_of[wiring.owner], far = shared_.list_of[wiring.far];
      shared_.lists[owner.begin + wiring.rank] = OwnLink(n);
      shared_.lists[far.begin + far.owned + IncomingRank(wiring)] = OwnLink(n);
    }
  }

  // As `Walker::Connect`. Then each joint gets the room for its list.
  DEVICE void ChooseOwners() const {
    for (int link = 0; link < in_.links; ++link) {
      Wiring& wiring = shared_.links[IndexOf(link)].wiring;
      if (!wiring.exists) continue;
      if (shared_.list_of[wiring.owner].owned > shared_.list_of[wiring.far].owned) {
        wiring = {wiring.far, wiring.owner, 0, true};
      }
      wiring.rank = shared_.list_of[wiring.owner].owned++;
      ++shared_.list_of[wiring.far].incoming;
    }
    for (int k = 0, begin = 2 * kLinks * first_; k < count_; ++k) {
      List& list = shared_.list_of[first_ + k];
      list.begin = begin;
      begin += list.owned + list.incoming;
    }
  }

  // How many of the links that end at the same joint `Chunk::ScatterForces` adds before this one.
  DEVICE int IncomingRank(const Wiring& own) const {
    int before = 0;
#pragma unroll 1
    for (int n = 0; n < kLinks; ++n) {
      for (int k = 0; k < in_.joints; ++k) {
        const Wiring other = shared_.links[n * blockDim.x + first_ + k].wiring;
        if (!other.exists || other.far != own.far) continue;
        const int more = shared_.list_of[other.owner].owned - shared_.list_of[own.owner].owned;
        before += other.rank != own.rank ? other.rank < own.rank
                  : more                 ? more > 0
                                         : other.owner < own.owner;
      }
    }
    return before;
  }

  DEVICE void PullLinks(const Wave& wave) {
#pragma unroll
    for (int n = 0; n < kLinks; ++n) {
      Link& link = links_[n];
      if (link.owner == link.far) continue;
      const SharedJoint near = shared_.joints[link.owner], far = shared_.joints[link.far];
      const Gap<float> gap = Gap<float>::Between(near.motion, far.motion);
      const float tension = link.spring.Pull(gap, wave, constants_);
      shared_.links[OwnLink(n)].force = {tension * gap.dx, tension * gap.dy};
    }
  }

  DEVICE Force Total(int begin, int count) const {
    Force total{};
#pragma unroll 1
    for (const Index *link = shared_.lists + begin, *end = link + count; link < end; ++link) {
      const Force force = shared_.links[*link].force;
      total.x += force.x, total.y += force.y;
    }
    return total;
  }

  DEVICE void MoveJoint(unsigned step_bit) {
    const Force own = Total(list_.begin, list_.owned);
    const Force others = Total(list_.begin + list_.owned, list_.incoming);
    motion_.Accelerate(own.x - others.x, own.y - others.y, constants_);
    float impulse = motion_.Collide(here_, here_.floor, constants_);
    if (here_.ceiling.height < kNoCeiling) {
      impulse += motion_.Collide(here_, here_.ceiling, constants_);
    }
    if (motion_.IsLeaving(here_, constants_)) {
      const Crossing crossing(motion_, segment_, here_.left, here_.right, in_.TerrainOf(walker_),
                              constants_);
      impulse += crossing.impulse;
      if (crossing.enters) segment_ = crossing.next, here_ = crossing.beyond;
    }
    if (impulse > 0) contacts_ |= step_bit;
    motion_.Advance(here_, constants_);
    shared_.joints[threadIdx.x] = {motion_};
  }

  DEVICE void CountContacts() {
    atomicOr(&shared_.contacts[first_], contacts_);
    contacts_ = 0;
    __syncthreads();
    if (joint_ != 0) return;
    contact_steps_ += __popc(shared_.contacts[first_]);
    shared_.contacts[first_] = 0;
  }

  // A walker that does not fit stays where it was set down. Padding is 0.
  DEVICE void Record(float* frame) const {
    if (walker_ >= in_.walkers) return;
    frame[2 * joint_] = HasJoint() ? motion_.x : 0;
    frame[2 * joint_ + 1] = HasJoint() ? motion_.y : 0;
  }

  DEVICE void WriteResults(float start) const {
    Record(in_.FinalOf(walker_));
#pragma unroll
    for (int n = 0; n < kLinks; ++n) shared_.links[OwnLink(n)].work = links_[n].spring.work;
    __syncthreads();
    float own_work = 0;
    for (int k = 0; k < list_.owned; ++k) {
      own_work += shared_.links[shared_.lists[list_.begin + k]].work;
    }
    shared_.joints[threadIdx.x].motion = {motion_.x, start, own_work};
    __syncthreads();
    if (!Leads()) return;
    double moved = 0, work = 0;
    for (int k = 0; k < count_; ++k) {
      const auto [x, x_at_start, joint_work, unused] = shared_.joints[first_ + k].motion;
      moved += double(x) - x_at_start, work += joint_work;
    }
    in_.fits[walker_] = fits_;
    in_.displacement[walker_] = in_.energy[walker_] = in_.airborne[walker_] = 0;
    if (Moves()) in_.Report(walker_, count_, moved, work, contact_steps_);
  }

  const Inputs& in_;
  const Constants constants_;
  const Shared shared_;
  const int joint_, first_;  // This thread's joint in its walker, and the thread of joint 0.
  const int walker_, count_;  // The walker, and how many joints it has.
  bool fits_ = true;
  Motion<float> motion_{};
  Segment<float> here_{};
  int segment_ = 0;
  List list_{};
  Link links_[kLinks]{};
  unsigned contacts_ = 0;  // A bit for each step since they were last counted.
  int contact_steps_ = 0;  // Of the whole walker, kept by its first thread.
};

// Links stay in registers only if their number is known when compiling. Without the bound of one
// block, the compiler may spill registers to make room for two of the largest.
#define RACE(kLinks)                                                                     \
  extern "C" __global__ void __launch_bounds__(kMaxThreads, 1) Race##kLinks(Inputs in) { \
    Thread<kLinks>(in).Race();                                                           \
  }

RACE(1) RACE(2) RACE(3) RACE(4) RACE(5)
