from walk_creator import walker_creator


def add_box(wc, left, bottom, right, top):
    a = wc.add_joint(left, bottom)
    b = wc.add_joint(right, bottom)
    c = wc.add_joint(right, top)
    d = wc.add_joint(left, top)
    return [a, b, c, d]


def make_walker():
    wc = walker_creator()
    rim = add_box(wc, 4, 0, 39.5, 15)
    for k in range(4):
        wc.add_muscle(rim[k - 1], rim[k])
    hub = wc.add_joint(5, 5)
    wc.add_muscle(hub, rim[0], False, 5.0, 0.0)
    wc.add_muscle(hub, rim[1], False, 5.0, 0.0)
    wc.add_muscle(hub, rim[2], False, 2.0, 5.0)
    wc.add_muscle(hub, rim[3])
    return wc.get_walker()
