// The least that a cobra and viper program does, for gpuctl's start-up to be held against.
package main

import (
	"github.com/spf13/cobra"
	"github.com/spf13/viper"
)

func main() {
	command := &cobra.Command{Run: func(c *cobra.Command, _ []string) { c.Println(viper.GetString("version")) }}
	cobra.CheckErr(command.Execute())
}
