// A library that brings Go's runtime, which preempts goroutines with SIGURG, into a process.
package main

import "C"

import (
	"runtime"
	"sync/atomic"
)

// Collect returns only if preemption works: a collection must stop a loop that makes no calls.
//
//export Collect
func Collect() {
	var started, done atomic.Bool
	go func() {
		started.Store(true)
		for !done.Load() {
		}
	}()
	for !started.Load() {
		runtime.Gosched()
	}
	runtime.GC()
	done.Store(true)
}

func main() {}
