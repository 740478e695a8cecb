package devices

import (
	"fmt"
	"slices"
	"testing"

	"gpuctl/gpu/compute"
	"gpuctl/profiler/report"
)

func TestVulkanDevicesAreJoinedByUUID(t *testing.T) {
	list := JoinVulkan(
		report.DeviceList{{Name: "cpu"}, {Name: "gpu0", UUID: "GPU-aa"}, {Name: "gpu1", UUID: "GPU-bb"}},
		[]compute.Device{{Index: 0, UUID: "bb"}, {Index: 1, UUID: "cc", Kind: "software"}, {Index: 2}},
	)
	var got []string
	for _, d := range list {
		got = append(got, fmt.Sprint(d.Name, " ", d.Vulkan))
	}
	if want := []string{"cpu <nil>", "gpu0 <nil>", "gpu1 0", "vulkan1 1 (software)", "vulkan2 2"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
