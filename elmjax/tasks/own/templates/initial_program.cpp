#include <cmath>
#include <cstdio>

// EVOLVE-BLOCK-START
double f(double x) {
    return 0.1 + 0.2 * x - 0.05 * x * x;
}
// EVOLVE-BLOCK-END

int main() {
    for (int i = 0; i <= 30; i++) std::printf("%.12g\n", f(i / 10.0));
}
