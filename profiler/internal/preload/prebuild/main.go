// Prebuild compiles the tracing library for a release package, with $CC:
//
//	go run ./profiler/internal/preload/prebuild PREFIX/lib/gpuctl
//
// PREFIX/bin/gpuctl of the same commit then needs no compiler.
package main

import (
	"fmt"
	"log"
	"os"

	"gpuctl/profiler/internal/preload"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: prebuild PREFIX/lib/gpuctl")
	}
	folder, err := preload.Build(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(folder)
}
