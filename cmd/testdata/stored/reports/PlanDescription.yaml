apiVersion: gpuctl/v1
kind: PlanDescription
environment:
  version: devel
  command:
    - gpuctl
    - describe
    - plan
    - allreduce/ring
    - -g
    - "2"
    - --report
    - PlanDescription.yaml
  time: "2026-12-25T13:05:22Z"
  host: vm
  os: linux/amd64
  cpu:
    model: AMD EPYC
    count: 2
results:
  - file: allreduce/ring
    plan: allreduce/ring
    collective: allreduce
    redop: sum
    protocol: Simple
    inPlace: true
    ranks: 2
    blocks: 2
    threadsPerBlock: 1024
    minSizeBytes: 32
    sizeStepBytes: 32
    sizeBytes: 1048576
    scratchChunks: 0
    scratchBytes: 0
    ops:
      nop: 4
      rres: 2
      signal: 4
      wait: 4
    traffic:
      - from: 0
        to: 1
        bytes: 1048576
      - from: 1
        to: 0
        bytes: 1048576
    longestChain: 2
    upstreamLimits:
      - what: ops in a block
        used: 7
        limit: 64
        path: gpus[0].threadblocks[0]
      - what: channels of a type in a block
        used: 1
        limit: 16
        path: gpus[0].threadblocks[0]
      - what: remote buffers of a type in a block
        used: 2
        limit: 16
        path: gpus[0].threadblocks[0]
      - what: channel ids in an op
        used: 1
        limit: 8
        path: gpus[0].threadblocks[0].ops[0]
      - what: sources in an op
        used: 2
        limit: 10
        path: gpus[0].threadblocks[0].ops[3]
      - what: destinations in an op
        used: 2
        limit: 10
        path: gpus[0].threadblocks[0].ops[3]
      - what: semaphore ids in an op
        used: 0
        limit: 16
      - what: barrier ids
        used: 0
        limit: 16
      - what: threads in a block
        used: 1024
        limit: 1024
        path: num_threads_per_block
    verdict: ok
    findings: []
findings: []
