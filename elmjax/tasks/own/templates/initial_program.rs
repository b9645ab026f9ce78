// EVOLVE-BLOCK-START
fn f(x: f64) -> f64 {
    0.1 + 0.2 * x - 0.05 * x * x
}
// EVOLVE-BLOCK-END

fn main() {
    for i in 0..=30 {
        println!("{}", f(i as f64 / 10.0));
    }
}
