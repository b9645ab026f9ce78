from walk_creator import walker_creator


def query_cppn(wc, xgrid, ygrid, scale, connect, amp, phase):
    grid = {}
    for x in range(xgrid):
        for y in range(ygrid):
            grid[x, y] = wc.add_joint(x * scale, y * scale)
    for x1, y1 in grid:
        for x2, y2 in grid:
            pair = (x1, y1, x2, y2)
            if x2 >= x1 and y2 >= y1 and connect(*pair):
                wc.add_muscle(grid[x1, y1], grid[x2, y2], False, amp(*pair), phase(*pair))
    return grid


def make_walker():
    def connect(x1, y1, x2, y2):
        return (x2 - x1) ** 2 + (y2 - y1) ** 2 <= 4.5

    def amp(x1, y1, x2, y2):
        return max(abs(x2 - x1), abs(y2 - y1))

    def phase(x1, y1, x2, y2):
        return x1 if x1 % 2 == 1 else -x1

    wc = walker_creator()
    query_cppn(wc, 8, 3, 1.5, connect, amp, phase)
    return wc.get_walker()
