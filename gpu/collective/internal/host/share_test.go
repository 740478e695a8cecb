package host

import (
	"fmt"
	"testing"

	"gpuctl/gpu/cluster"
)

func TestProcessesShareCoresOut(t *testing.T) {
	together, apart := make([]cluster.Process, 3), []cluster.Process{{}, {Machine: 1}}
	for _, c := range []struct {
		usable    [][]int
		processes []cluster.Process
		want      string
	}{
		{[][]int{{0, 1, 2, 3, 4}, {0, 1, 2, 3, 4}}, together, "[[0 2] [1 3]]"},
		{[][]int{{0, 1, 2}, {4, 5}}, together, "[[0 1] [4 5]]"},
		{[][]int{{0, 1}, {0, 1}, {0, 1}}, together, "[[0] [1] [0]]"},
		{[][]int{{0, 1}, {0, 1}}, apart, "[[0 1] [0 1]]"},
	} {
		if got := fmt.Sprint(ShareCPUs(c.usable, c.processes)); got != c.want {
			t.Errorf("%v: got %s, want %s", c.usable, got, c.want)
		}
	}
}
