// Writes the profiles that Go's runtime makes of itself, into the current folder.
package main

import (
	"os"
	"runtime"
	"runtime/pprof"
)

var kept [][]byte

// Small enough to be inlined, so that one location holds two functions.
func keep() { kept = append(kept, make([]byte, 1<<20)) }

func main() {
	runtime.MemProfileRate = 1
	for i := 0; i < 8; i++ {
		keep()
	}
	runtime.GC()
	file, err := os.Create("heap.pb.gz")
	if err != nil || pprof.WriteHeapProfile(file) != nil {
		os.Exit(1)
	}
}
