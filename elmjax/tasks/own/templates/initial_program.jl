# EVOLVE-BLOCK-START
function f(x)
    return 0.1 + 0.2 * x - 0.05 * x * x
end
# EVOLVE-BLOCK-END

for i in 0:30
    println(f(i / 10))
end
