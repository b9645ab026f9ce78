#include <algorithm>
#include <cstring>
#include <vector>

// EVOLVE-BLOCK-START
constexpr int TILE_I = 4;
constexpr int TILE_J = 4;
constexpr int TILE_K = 4;

// Adds the product of a and b to c. Each is n by n, and is stored row by row.
void multiply(const float* __restrict a, const float* __restrict b, float* __restrict c, int n) {
    for (int i0 = 0; i0 < n; i0 += TILE_I)
        for (int k0 = 0; k0 < n; k0 += TILE_K)
            for (int j0 = 0; j0 < n; j0 += TILE_J)
                for (int i = i0; i < std::min(i0 + TILE_I, n); i++)
                    for (int k = k0; k < std::min(k0 + TILE_K, n); k++)
                        for (int j = j0; j < std::min(j0 + TILE_J, n); j++)
                            c[i * n + j] += a[i * n + k] * b[k * n + j];
}
// EVOLVE-BLOCK-END

extern "C" void run(const float* a, const float* b, float* c, int n) { multiply(a, b, c, n); }
