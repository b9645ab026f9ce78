#include <math.h>
#include <stdio.h>

// EVOLVE-BLOCK-START
double f(double x) {
    return 0.1 + 0.2 * x - 0.05 * x * x;
}
// EVOLVE-BLOCK-END

int main(void) {
    for (int i = 0; i <= 30; i++) printf("%.12g\n", f(i / 10.0));
}
