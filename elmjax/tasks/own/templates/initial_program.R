# EVOLVE-BLOCK-START
f <- function(x) {
  0.1 + 0.2 * x - 0.05 * x * x
}
# EVOLVE-BLOCK-END

for (i in 0:30) cat(format(f(i / 10), digits = 12), "\n")
