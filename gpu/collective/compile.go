package collective

import (
	"gpuctl/gpu/collective/internal/ptx"
	"gpuctl/gpu/tensor"
	"gpuctl/plans/program"
	"gpuctl/plans/verify"
)

// PTX returns the kernel that the CUDA back end runs for a program at its smallest
// size, with one GPU for each rank. Arch is a compute capability, such as 90.
func PTX(p *program.Program, arch int, dtype tensor.DType, packet Packet) (string, error) {
	if err := checkTypes(dtype, packet); err != nil {
		return "", err
	}
	layout, err := p.Layout(p.Sizes().Min)
	if err != nil {
		return "", err
	}
	target := ptx.Target{Arch: arch, DType: dtype, Packet: packet, SeveralDevices: len(p.Ranks) > 1, FencePackets: verify.PacketsPublishData(p)}
	kernel, err := ptx.Compile(layout, 1, target)
	if err != nil {
		return "", err
	}
	return kernel.Text, nil
}
