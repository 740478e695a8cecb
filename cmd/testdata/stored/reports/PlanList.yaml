apiVersion: gpuctl/v1
kind: PlanList
environment:
  version: devel
  command:
    - gpuctl
    - get
    - plans
    - -l
    - ring
    - --report
    - PlanList.yaml
  time: "2026-12-25T13:05:22Z"
  host: vm
  os: linux/amd64
  cpu:
    model: AMD EPYC
    count: 2
results:
  - name: allreduce/ring
    collective: allreduce
    tags:
      blocks: 1
      default: 1
      ring: 1
    summary: sums, then results, pass from neighbour to neighbour
  - name: allgather/ring
    collective: allgather
    tags:
      blocks: 1
      default: 1
      ring: 1
    summary: parts pass from neighbour to neighbour
  - name: reducescatter/ring
    collective: reducescatter
    tags:
      blocks: 1
      default: 1
      ring: 1
    summary: sums pass from neighbour to neighbour
findings: []
