// How the CUDA kernel divides a bucket among blocks of threads, and what a block's threads share.
//
// A thread has one joint and up to five links. Walkers of fewer than 32 joints share a warp.
#pragma once

#include "inputs.h"

constexpr int kWarp = 32, kMaxThreads = 512, kMaxLinksPerThread = 5;

struct BlockShape {
  int walkers, threads, links_per_thread;

  DEVICE explicit BlockShape(const Inputs& in)
      : walkers(Max(kWarp / in.joints, 1)),
        threads(walkers * in.joints),
        links_per_thread(Max((in.links + in.joints - 1) / in.joints, 1)) {}
};

// A joint or link of the block. A joint's index is its thread's, and a thread's n-th link has the
// index n * threads + thread.
using Index = unsigned short;

struct alignas(16) SharedJoint {
  Motion<float> motion;
};

// Each link belongs to one of its two joints, and is that one's `rank`-th.
struct Wiring {
  Index owner, far, rank;
  bool exists;
};

struct alignas(8) Force {
  float x, y;
};

union SharedLink {
  Wiring wiring;  // Before the race,
  Force force;    // during it,
  float work;     // and after it.
};

// A joint's part of `Shared::lists`: the links that it owns, then those that end at it.
struct List {
  Index begin, owned, incoming;
};

struct Shared {
  SharedJoint* joints;
  SharedLink* links;
  unsigned* contacts;  // At each walker's first joint: a bit for each step in which it touched.
  List* list_of;
  Index* lists;

  DEVICE Shared(void* memory, int threads, int links_per_thread)
      : joints(static_cast<SharedJoint*>(memory)),
        links(reinterpret_cast<SharedLink*>(joints + threads)),
        contacts(reinterpret_cast<unsigned*>(links + threads * links_per_thread)),
        list_of(reinterpret_cast<List*>(contacts + threads)),
        lists(reinterpret_cast<Index*>(list_of + threads)) {}

  DEVICE static constexpr int Bytes(int threads, int links_per_thread) {
    return threads * (sizeof(SharedJoint) + sizeof(unsigned) + sizeof(List) +
                      links_per_thread * (sizeof(SharedLink) + 2 * sizeof(Index)));
  }
};

static_assert(Shared::Bytes(kMaxThreads, kMaxLinksPerThread) <= 48 << 10,
              "a launch gets no more shared memory than this without asking");
