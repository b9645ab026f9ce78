// EVOLVE-BLOCK-START
function f(x) {
  return 0.1 + 0.2 * x - 0.05 * x * x;
}
// EVOLVE-BLOCK-END

for (let i = 0; i <= 30; i++) console.log(f(i / 10));
