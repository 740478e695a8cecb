apiVersion: gpuctl/v1
kind: PlanVerification
environment:
  version: devel
  command:
    - gpuctl
    - verify-plan
    - --report
    - PlanVerification.yaml
    - configs/allreduce.json
  time: "2026-12-25T13:05:22Z"
  host: vm
  os: linux/amd64
  cpu:
    model: AMD EPYC
    count: 2
results:
  - file: configs/allreduce.json
    plan: allreduce/direct
    verdict: ok
    provedSizesBytes:
      - 32
    provedForAllSizes: true
    findings: []
findings: []
