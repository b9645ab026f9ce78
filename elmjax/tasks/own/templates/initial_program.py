# EVOLVE-BLOCK-START
def f(x):
    return 0.1 + 0.2 * x - 0.05 * x * x


# EVOLVE-BLOCK-END

for i in range(31):
    print(f(i / 10))
