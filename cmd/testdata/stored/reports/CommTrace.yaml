apiVersion: gpuctl/v1
kind: CommTrace
environment:
  version: devel
  command:
    - gpuctl
    - trace-comm
    - --report
    - CommTrace.yaml
    - --trace
    - comm
    - --
    - ./job
    - "2"
    - join; *2 allreduce 1000; ring 10
  time: "2026-12-25T13:05:28Z"
  host: vm
  os: linux/amd64
  cpu:
    model: AMD EPYC
    count: 2
results:
  - rank: 0
    host: vm
    pid: 4487
    function: ncclAllReduce
    calls: 2
    bytes: 8000
    hostTimeUs:
      min: 3.918
      p50: 7.439
      p90: 10.96
      p99: 10.96
      max: 10.96
      mean: 7.439
    sizes:
      - upToBytes: 4096
        calls: 2
    sites:
      - site: program.c:58
        function: step
        calls: 2
        bytes: 8000
  - rank: 0
    host: vm
    pid: 4487
    function: ncclSend
    calls: 1
    bytes: 40
    sentBytes: 40
    hostTimeUs:
      min: 0.47
      p50: 0.47
      p90: 0.47
      p99: 0.47
      max: 0.47
      mean: 0.47
    sizes:
      - upToBytes: 64
        calls: 1
    peers:
      - rank: 1
        sentBytes: 40
    sites:
      - site: program.c:35
        function: ring
        calls: 1
        bytes: 40
  - rank: 0
    host: vm
    pid: 4487
    function: ncclRecv
    calls: 1
    bytes: 40
    receivedBytes: 40
    hostTimeUs:
      min: 0.09
      p50: 0.09
      p90: 0.09
      p99: 0.09
      max: 0.09
      mean: 0.09
    sizes:
      - upToBytes: 64
        calls: 1
    peers:
      - rank: 1
        receivedBytes: 40
    sites:
      - site: program.c:36
        function: ring
        calls: 1
        bytes: 40
  - rank: 0
    host: vm
    pid: 4487
    function: ncclGroupStart
    calls: 1
    bytes: 0
    hostTimeUs:
      min: 0.11
      p50: 0.11
      p90: 0.11
      p99: 0.11
      max: 0.11
      mean: 0.11
    sites:
      - site: program.c:34
        function: ring
        calls: 1
        bytes: 0
  - rank: 0
    host: vm
    pid: 4487
    function: ncclGroupEnd
    calls: 1
    bytes: 0
    hostTimeUs:
      min: 5.53
      p50: 5.53
      p90: 5.53
      p99: 5.53
      max: 5.53
      mean: 5.53
    sites:
      - site: program.c:37
        function: ring
        calls: 1
        bytes: 0
  - rank: 0
    host: vm
    pid: 4487
    function: ncclCommInitRank
    calls: 1
    bytes: 0
    hostTimeUs:
      min: 886.732
      p50: 886.732
      p90: 886.732
      p99: 886.732
      max: 886.732
      mean: 886.732
    sites:
      - site: program.c:30
        function: join
        calls: 1
        bytes: 0
  - rank: 1
    host: vm
    pid: 4488
    function: ncclAllReduce
    calls: 2
    bytes: 8000
    hostTimeUs:
      min: 3.757
      p50: 7.1785
      p90: 10.6
      p99: 10.6
      max: 10.6
      mean: 7.1785
    sizes:
      - upToBytes: 4096
        calls: 2
    sites:
      - site: program.c:58
        function: step
        calls: 2
        bytes: 8000
  - rank: 1
    host: vm
    pid: 4488
    function: ncclSend
    calls: 1
    bytes: 40
    sentBytes: 40
    hostTimeUs:
      min: 0.221
      p50: 0.221
      p90: 0.221
      p99: 0.221
      max: 0.221
      mean: 0.221
    sizes:
      - upToBytes: 64
        calls: 1
    peers:
      - rank: 0
        sentBytes: 40
    sites:
      - site: program.c:35
        function: ring
        calls: 1
        bytes: 40
  - rank: 1
    host: vm
    pid: 4488
    function: ncclRecv
    calls: 1
    bytes: 40
    receivedBytes: 40
    hostTimeUs:
      min: 0.13
      p50: 0.13
      p90: 0.13
      p99: 0.13
      max: 0.13
      mean: 0.13
    sizes:
      - upToBytes: 64
        calls: 1
    peers:
      - rank: 0
        receivedBytes: 40
    sites:
      - site: program.c:36
        function: ring
        calls: 1
        bytes: 40
  - rank: 1
    host: vm
    pid: 4488
    function: ncclGroupStart
    calls: 1
    bytes: 0
    hostTimeUs:
      min: 0.11
      p50: 0.11
      p90: 0.11
      p99: 0.11
      max: 0.11
      mean: 0.11
    sites:
      - site: program.c:34
        function: ring
        calls: 1
        bytes: 0
  - rank: 1
    host: vm
    pid: 4488
    function: ncclGroupEnd
    calls: 1
    bytes: 0
    hostTimeUs:
      min: 6.022
      p50: 6.022
      p90: 6.022
      p99: 6.022
      max: 6.022
      mean: 6.022
    sites:
      - site: program.c:37
        function: ring
        calls: 1
        bytes: 0
  - rank: 1
    host: vm
    pid: 4488
    function: ncclCommInitRank
    calls: 1
    bytes: 0
    hostTimeUs:
      min: 541.325
      p50: 541.325
      p90: 541.325
      p99: 541.325
      max: 541.325
      mean: 541.325
    sites:
      - site: program.c:30
        function: join
        calls: 1
        bytes: 0
findings:
  - kind: plugin
    severity: notice
    message: NCCL's one profiler plugin is left to your choice (NCCL_PROFILER_PLUGIN)
  - kind: taps
    severity: notice
    message: 'fired: linked, 14 calls'
  - kind: gpu-time
    severity: notice
    message: 'there are no GPU times, and so no bandwidths: they take NCCL 2.27 or later, two ranks or more, and gpuctl as the profiler plugin'
