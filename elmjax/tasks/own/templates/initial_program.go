package main

// EVOLVE-BLOCK-START
import "fmt"

func f(x float64) float64 {
	return 0.1 + 0.2*x - 0.05*x*x
}

// EVOLVE-BLOCK-END

func main() {
	for i := 0; i <= 30; i++ {
		fmt.Println(f(float64(i) / 10))
	}
}
