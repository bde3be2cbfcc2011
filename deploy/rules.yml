# The rules aggregate with `without`, so they keep whatever labels your targets have.
groups:
  - name: weir
    rules:
      - record: cache:weir_read_bytes:rate5m
        expr: sum without (source) (rate(weir_read_bytes_total[5m]))

      # The ratios are absent while nothing happens, so that an idle cache sets off no alert.
      - record: cache:weir_hit_bytes:ratio_rate5m
        expr: |
          sum without (source) (rate(weir_read_bytes_total{source!="origin"}[5m]))
          / (cache:weir_read_bytes:rate5m > 0)

      - record: cache:weir_origin_requests:rate5m
        expr: sum without (operation, outcome) (rate(weir_origin_requests_total{outcome!="cancelled"}[5m]))

      - record: cache:weir_origin_failures:ratio_rate5m
        expr: |
          sum without (operation, outcome) (rate(weir_origin_requests_total{outcome=~"denied|error|unavailable"}[5m]))
          / (cache:weir_origin_requests:rate5m > 0)

      - record: cache:weir_origin_throttles:ratio_rate5m
        expr: |
          sum without (operation, outcome) (rate(weir_origin_requests_total{outcome="throttled"}[5m]))
          / (cache:weir_origin_requests:rate5m > 0)

      - record: rank:weir_sync:ratio_rate5m
        expr: rate(weir_rank_sync_seconds_total[5m]) / (rate(weir_rank_step_seconds_total[5m]) > 0)

      # Any job name will do: a target counts as ours if it has exported our metrics.
      - alert: WeirDown
        expr: |
          up == 0 and on (job, instance) max_over_time(weir_cache_capacity_bytes[6h])
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} does not answer."
          description: Its jobs cannot read through it. Read its log, look for a kill for want of memory, and start it again.

      - alert: WeirOriginSlow
        expr: |
          sum without (operation) (rate(weir_origin_request_duration_seconds_sum{operation=~"get|head"}[5m]))
          / sum without (operation) (rate(weir_origin_request_duration_seconds_count{operation=~"get|head"}[5m])) > 2
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The origins of {{ $labels.instance }} take over 2 s to begin a reply.
          description: Check the store's health and the route to it. Until it is better, weir warm spares jobs the wait.

      # Some missing files are usual, since programs look for files that may not exist.
      - alert: WeirOriginFindsNothing
        expr: |
          sum without (operation, outcome) (rate(weir_origin_requests_total{outcome="not_found"}[5m]))
          / (cache:weir_origin_requests:rate5m > 0) > 0.9
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Over 90% of requests from {{ $labels.instance }} to its origins find nothing.
          description: Check the endpoint, the bucket and the prefix, and whether the dataset was moved.

      - alert: WeirEndpointFailing
        expr: |
          sum without (operation, status) (rate(weir_gateway_requests_total{status=~"5.."}[5m]))
          / sum without (operation, status) (rate(weir_gateway_requests_total[5m])) > 0.01
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: Over 1% of requests to the S3 endpoint of {{ $labels.instance }} fail.
          description: weir status names an origin that fails. If none does, read the node's log.

      - alert: WeirMountFailing
        expr: |
          sum without (operation, outcome) (rate(weir_mount_operations_total{outcome="error"}[5m]))
          / sum without (operation, outcome) (rate(weir_mount_operations_total[5m])) > 0.01
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: Over 1% of operations on the mounts of {{ $labels.instance }} fail.
          description: Programs get I/O errors. weir status names an origin that fails. If none does, read the node's log.

      - alert: WeirJobWaitsForInput
        expr: |
          rate(weir_rank_input_wait_seconds_total[5m]) / (rate(weir_rank_step_seconds_total[5m]) > 0) > 0.3
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Job {{ $labels.job_name }} on {{ $labels.instance }} waits for input over 30% of the time.
          description: weir status says why, and what each fix would gain.

      # The slow rank is the one that never waits for the others.
      - alert: WeirSlowRank
        expr: |
          (rank:weir_sync:ratio_rate5m < 0.05)
          and on (job_name) (max by (job_name) (rank:weir_sync:ratio_rate5m) > 0.25)
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The other ranks of {{ $labels.job_name }} wait for rank {{ $labels.rank }} on {{ $labels.instance }}.
          description: weir status, given every node's address, says whether its input or its own work is slow.

      # A cache that has never been warm, as in a first epoch, has not collapsed.
      - alert: WeirHitRatioCollapsed
        expr: |
          cache:weir_hit_bytes:ratio_rate5m
          < (max_over_time(cache:weir_hit_bytes:ratio_rate5m[1h]) > 0.5) / 2
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The hit ratio on {{ $labels.instance }} is under half of its best in the last hour.
          description: weir_cache_missed_bytes_total gives the cause. If it is capacity, raise the budget.

      - alert: WeirOriginFailing
        expr: cache:weir_origin_failures:ratio_rate5m > 0.05
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: Over 5% of requests from {{ $labels.instance }} to its origins fail.
          description: weir_origin_requests_total gives the outcome. If it is denied, check the credentials.

      - alert: WeirOriginThrottling
        expr: cache:weir_origin_throttles:ratio_rate5m > 0.01
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Over 1% of requests from {{ $labels.instance }} to its origins are throttled.
          description: Use larger blocks, or run fewer readers at once.

      - alert: WeirDamagedBlocks
        expr: increase(weir_cache_corrupt_blocks_total[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: Stored blocks on {{ $labels.instance }} failed their checks.
          description: They were fetched again. Unless the machine has just crashed, check its disk and its shared tier.

      - alert: WeirDiskTierOff
        expr: min without (operation) (weir_cache_disk_up) == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The disk tier on {{ $labels.instance }} is failing.
          description: Reads go on without it. Check the folder's free space, permissions and disk.

      - alert: WeirSharedTierDown
        expr: weir_cache_shared_up == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The shared tier is down for {{ $labels.instance }}.
          description: Reads go to the origin until it is back. The dashboard's Cache page gives the error.

  - name: weir-predict
    rules:
      - alert: WeirModelVersionBroken
        expr: weir_predict_version_up == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Version {{ $labels.version }} of {{ $labels.model }} on {{ $labels.instance }} cannot be loaded.
          description: An older version is serving. The status at /v1/models/NAME gives the reason. Upload the version again, or delete it.

      - alert: WeirModelSourceDown
        expr: weir_predict_source_up == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} cannot look for new versions of {{ $labels.model }}."
          description: The loaded versions are serving. The dashboard gives the error. Check the model's URL and the credentials.

      - alert: WeirPredictionsFailing
        expr: |
          sum without (version, signature, outcome) (rate(weir_predict_requests_total{outcome=~"error|overloaded|timeout"}[5m]))
          / sum without (version, signature, outcome) (rate(weir_predict_requests_total[5m])) > 0.01
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: Over 1% of requests for {{ $labels.model }} on {{ $labels.instance }} fail through no fault of their own.
          description: weir_predict_requests_total gives the outcome. If it is overloaded or timeout, add servers or cores.
