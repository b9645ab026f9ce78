import math

from walk_creator import walker_creator


def add_ring(wc, x, y, radius, count):
    ring = []
    for k in range(count):
        angle = 1 + math.pi * k / count
        ring.append(wc.add_joint(x + radius * math.cos(angle), y + radius * math.sin(angle)))
    return ring


def make_walker():
    wc = walker_creator()
    count = 3
    rim = add_ring(wc, 1, 1, 9, count)
    hub = wc.add_joint(5, 0)
    for k in range(count):
        wc.add_muscle(rim[k - 1], rim[k])
        wc.add_muscle(hub, rim[k], False, k * count, k / count)
    return wc.get_walker()
