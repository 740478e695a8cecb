apiVersion: gpuctl/v1
kind: Comparison
environment:
  version: devel
  command:
    - gpuctl
    - compare
    - --report
    - Comparison.yaml
    - PlanRun.yaml
    - PlanRun.yaml
    - --threshold-only
  time: "2026-12-25T13:05:28Z"
  host: vm
  os: linux/amd64
  cpu:
    model: AMD EPYC
    count: 2
results:
  - name: allreduce sum, 2 ranks, float32, in place, 1K
    verdict: same
    changePercent: 0
    old:
      variants:
        - allreduce/direct
      runsUs:
        - 1.072
      medianUs: 1.072
    new:
      variants:
        - allreduce/direct
      runsUs:
        - 1.072
      medianUs: 1.072
  - name: allreduce sum, 2 ranks, float32, in place, 1M
    verdict: same
    changePercent: 0
    old:
      variants:
        - allreduce/direct
      runsUs:
        - 53.936
      medianUs: 53.936
    new:
      variants:
        - allreduce/direct
      runsUs:
        - 53.936
      medianUs: 53.936
findings: []
