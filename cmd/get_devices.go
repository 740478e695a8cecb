package cmd

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"gpuctl/cmd/internal/exit"
	"gpuctl/cmd/internal/suggest"
	"gpuctl/gpu"
	"gpuctl/gpu/devices"
	"gpuctl/profiler/report"
)

// deviceOptions are what the commands about devices share.
type deviceOptions struct {
	reporter  reporter
	libraries devices.Options
}

func (o *deviceOptions) addFlags(command *cobra.Command, in *invocation) {
	addLibraryFlags(command, &o.libraries)
	o.reporter.addFlags(command, in)
}

func addLibraryFlags(command *cobra.Command, libraries *devices.Options) {
	command.Flags().StringVar(&libraries.CUDADriver, "cuda-driver", "", "`path` of libcuda, if it is not on the library path")
	command.Flags().StringVar(&libraries.NVMLLibrary, "nvml-library", "", "`path` of libnvidia-ml, if it is not on the library path")
}

// open warns of a library that is there but broken.
func (o *deviceOptions) open() *devices.Machine {
	machine := devices.Open(o.libraries)
	for _, err := range []error{machine.NVMLError, machine.CUDAError} {
		if err != nil && !errors.Is(err, gpu.ErrNotSupported) {
			o.reporter.Found(exit.Passed, report.Finding{Kind: "driver", Severity: "warning", Message: err.Error()})
		}
	}
	return machine
}

// list returns the named devices, or all.
func (o *deviceOptions) list(names []string) (report.DeviceList, error) {
	machine := o.open()
	defer machine.Close()
	all, err := machine.List()
	if len(names) == 0 || err != nil {
		return all, err
	}
	var chosen report.DeviceList
	for _, name := range names {
		at := slices.IndexFunc(all, func(d report.DeviceStatus) bool { return d.Name == name || d.Name == "gpu"+name || d.UUID == name })
		if at < 0 {
			known := deviceNames(all)
			return nil, exit.Errorf(exit.Usage, "there is no device %q, only %s%s", name, strings.Join(known, ", "), suggest.Among(name, known))
		}
		chosen = append(chosen, all[at])
	}
	return chosen, nil
}

func deviceNames(list report.DeviceList) (names []string) {
	for _, d := range list {
		names = append(names, d.Name)
	}
	return names
}

func newGetDevices(in *invocation) *cobra.Command {
	o := &deviceOptions{}
	command := &cobra.Command{
		Use:     "devices [NAME...]",
		Aliases: []string{"device"},
		Short:   "List the CPU and the GPUs",
		Long: `List the CPU and the GPUs, with their readings. The CUDA column has the ordinals
that --devices takes; CUDA_VISIBLE_DEVICES changes those, and not the names.`,
		Example:           "  gpuctl get devices -o wide",
		ValidArgsFunction: completeDevices(func(d report.DeviceStatus) []string { return []string{d.Name} }),
		RunE: func(_ *cobra.Command, args []string) error {
			if err := o.reporter.complete(); err != nil {
				return err
			}
			return o.reporter.finish(o.list(args))
		},
	}
	o.addFlags(command, in)
	return command
}

func newDescribeDevice(in *invocation) *cobra.Command {
	o := &deviceOptions{}
	command := &cobra.Command{
		Use:               "device [NAME...]",
		Aliases:           []string{"devices"},
		Short:             "Show every reading of a device",
		Long:              "Show every reading of a device, or of all. NAME is cpu, a name such as gpu0, or a UUID.",
		Example:           "  gpuctl describe device cpu",
		ValidArgsFunction: completeDevices(func(d report.DeviceStatus) []string { return []string{d.Name} }),
		RunE: func(_ *cobra.Command, args []string) error {
			if err := o.reporter.complete(); err != nil {
				return err
			}
			list, err := o.list(args)
			return o.reporter.finish(report.DeviceDescriptions(list), err)
		},
	}
	o.addFlags(command, in)
	return command
}

func cudaOrdinals(d report.DeviceStatus) (ordinals []string) {
	for _, ordinal := range d.CUDAOrdinals {
		ordinals = append(ordinals, fmt.Sprint(ordinal))
	}
	return ordinals
}

// completeDevices offers each device's words, with its model.
func completeDevices(wordsOf func(report.DeviceStatus) []string) cobra.CompletionFunc {
	return func(command *cobra.Command, _ []string, start string) (offers []string, _ cobra.ShellCompDirective) {
		// A broken config file is no reason to offer nothing.
		_ = applySettings(command)
		machine := devices.Open(devices.Options{CUDADriver: command.Flag("cuda-driver").Value.String(), NVMLLibrary: command.Flag("nvml-library").Value.String()})
		defer machine.Close()
		list, _ := machine.List()
		earlier := start[:strings.LastIndexByte(start, ',')+1]
		for _, d := range list {
			for _, word := range wordsOf(d) {
				offers = append(offers, cobra.CompletionWithDesc(earlier+word, report.Printable(d.Model)))
			}
		}
		return offers, cobra.ShellCompDirectiveNoFileComp
	}
}
