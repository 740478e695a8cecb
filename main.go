// Command gpuctl runs, proves and times GPU programs.
package main

import (
	"os"

	"gpuctl/cmd"
)

func main() { os.Exit(cmd.Main(os.Args[1:], os.Stdin, os.Stdout, os.Stderr)) }
