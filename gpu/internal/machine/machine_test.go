package machine

import (
	"fmt"
	"testing"
	"testing/fstest"
)

func machineOf(files map[string]string) machine {
	root := fstest.MapFS{}
	for name, text := range files {
		root[name] = &fstest.MapFile{Data: []byte(text)}
	}
	return machine{root}
}

func TestWorkersFollowCoresAndQuota(t *testing.T) {
	const siblings = "sys/devices/system/cpu/cpu%d/topology/thread_siblings_list"
	for want, files := range map[string]map[string]string{
		"[0 1 2 3]": {"proc/self/cgroup": "0::/", "sys/fs/cgroup/cpu.max": "max 100000"},
		"[0 2 1 3]": {fmt.Sprintf(siblings, 0): "0-1", fmt.Sprintf(siblings, 1): "0-1", fmt.Sprintf(siblings, 2): "2-3", fmt.Sprintf(siblings, 3): "2-3"},
		"[0 1]":     {"proc/self/cgroup": "0::/pod/job", "sys/fs/cgroup/pod/cpu.max": "250000 100000"},
		"[0]": {
			"proc/self/cgroup": "4:cpu,cpuacct:/job", "sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_quota_us": "50000",
			"sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_period_us": "100000",
		},
	} {
		if got := fmt.Sprint(machineOf(files).chooseCPUs([]int{0, 1, 2, 3})); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestFreeMemoryCountsTheCgroupButNotItsPageCache(t *testing.T) {
	m := machineOf(map[string]string{
		"proc/meminfo": "MemTotal: 900 kB\nMemAvailable: 800 kB", "proc/self/cgroup": "0::/",
		"sys/fs/cgroup/memory.max": "10000", "sys/fs/cgroup/memory.current": "9000", "sys/fs/cgroup/memory.stat": "anon 4000\ninactive_file 5000",
	})
	if free := m.freeBytes(); free != 6000 {
		t.Errorf("got %d", free)
	}
}
