rule_files:
  - rules.yml

evaluation_interval: 1m

tests:
  - name: a collapse alerts, but a cold, idle or steady cache does not
    interval: 1m
    input_series:
      - series: weir_read_bytes_total{instance="collapsed", source="memory"}
        values: 0+900x20 18100+100x20
      - series: weir_read_bytes_total{instance="collapsed", source="origin"}
        values: 0+100x20 2900+900x20
      - series: weir_read_bytes_total{instance="cold", source="memory"}
        values: 0+0x41
      - series: weir_read_bytes_total{instance="cold", source="origin"}
        values: 0+1000x41
      - series: weir_read_bytes_total{instance="idle", source="memory"}
        values: 0+900x20 18000+0x20
      - series: weir_read_bytes_total{instance="idle", source="origin"}
        values: 0+0x41
      - series: weir_read_bytes_total{instance="steady", source="disk"}
        values: 0+900x41
      - series: weir_read_bytes_total{instance="steady", source="origin"}
        values: 0+100x41
    alert_rule_test:
      - { eval_time: 28m, alertname: WeirHitRatioCollapsed, exp_alerts: [] }
      - eval_time: 40m
        alertname: WeirHitRatioCollapsed
        exp_alerts:
          - exp_labels: { instance: collapsed, severity: warning }
            exp_annotations:
              summary: The hit ratio on collapsed is under half of its best in the last hour.
              description: weir_cache_missed_bytes_total gives the cause. If it is capacity, raise the budget.

  - name: failures alert, but rare ones and missing objects do not
    interval: 1m
    input_series:
      - series: weir_origin_requests_total{instance="failing", operation="get", outcome="ok"}
        values: 0+90x30
      - series: weir_origin_requests_total{instance="failing", operation="get", outcome="unavailable"}
        values: 0+10x15 150+0x14
      - series: weir_origin_requests_total{instance="healthy", operation="get", outcome="ok"}
        values: 0+90x30
      - series: weir_origin_requests_total{instance="healthy", operation="get", outcome="error"}
        values: 0+1x30
      - series: weir_origin_requests_total{instance="healthy", operation="get", outcome="not_found"}
        values: 0+50x30
    alert_rule_test:
      - { eval_time: 3m, alertname: WeirOriginFailing, exp_alerts: [] }
      - eval_time: 10m
        alertname: WeirOriginFailing
        exp_alerts:
          - exp_labels: { instance: failing, severity: critical }
            exp_annotations:
              summary: Over 5% of requests from failing to its origins fail.
              description: weir_origin_requests_total gives the outcome. If it is denied, check the credentials.
      - { eval_time: 25m, alertname: WeirOriginFailing, exp_alerts: [] }

  - name: throttling alerts, unless it is rare
    interval: 1m
    input_series:
      - series: weir_origin_requests_total{instance="throttled", operation="get", outcome="ok"}
        values: 0+95x30
      - series: weir_origin_requests_total{instance="throttled", operation="get", outcome="throttled"}
        values: 0+5x15 75+0x14
      - series: weir_origin_requests_total{instance="healthy", operation="get", outcome="ok"}
        values: 0+1000x30
      - series: weir_origin_requests_total{instance="healthy", operation="get", outcome="throttled"}
        values: 0+1x30
    alert_rule_test:
      - { eval_time: 3m, alertname: WeirOriginThrottling, exp_alerts: [] }
      - eval_time: 10m
        alertname: WeirOriginThrottling
        exp_alerts:
          - exp_labels: { instance: throttled, severity: warning }
            exp_annotations:
              summary: Over 1% of requests from throttled to its origins are throttled.
              description: Use larger blocks, or run fewer readers at once.
      - { eval_time: 25m, alertname: WeirOriginThrottling, exp_alerts: [] }

  - name: new damage alerts, but old damage does not
    interval: 1m
    input_series:
      - series: weir_cache_corrupt_blocks_total{instance="damaged"}
        values: 0+0x5 1+0x30
      - series: weir_cache_corrupt_blocks_total{instance="mended"}
        values: 3+0x36
    alert_rule_test:
      - { eval_time: 5m, alertname: WeirDamagedBlocks, exp_alerts: [] }
      - eval_time: 7m
        alertname: WeirDamagedBlocks
        exp_alerts:
          - exp_labels: { instance: damaged, severity: warning }
            exp_annotations:
              summary: Stored blocks on damaged failed their checks.
              description: They were fetched again. Unless the machine has just crashed, check its disk and its shared tier.
      - { eval_time: 30m, alertname: WeirDamagedBlocks, exp_alerts: [] }

  - name: a disk that stays off alerts, but a blip does not
    interval: 1m
    input_series:
      - series: weir_cache_disk_up{instance="full", operation="read"}
        values: 1+0x20
      - series: weir_cache_disk_up{instance="full", operation="write"}
        values: 1 1 0+0x10 1+0x7
      - series: weir_cache_disk_up{instance="blip", operation="write"}
        values: 1+0x7 0 0 0 1+0x9
    alert_rule_test:
      - { eval_time: 5m, alertname: WeirDiskTierOff, exp_alerts: [] }
      - eval_time: 10m
        alertname: WeirDiskTierOff
        exp_alerts:
          - exp_labels: { instance: full, severity: warning }
            exp_annotations:
              summary: The disk tier on full is failing.
              description: Reads go on without it. Check the folder's free space, permissions and disk.
      - { eval_time: 15m, alertname: WeirDiskTierOff, exp_alerts: [] }

  - name: a shared tier that stays down alerts, but a restart does not
    interval: 1m
    input_series:
      - series: weir_cache_shared_up{instance="cut-off"}
        values: 1 1 0+0x10 1+0x7
      - series: weir_cache_shared_up{instance="restart"}
        values: 1+0x7 0 0 0 1+0x9
    alert_rule_test:
      - { eval_time: 5m, alertname: WeirSharedTierDown, exp_alerts: [] }
      - eval_time: 10m
        alertname: WeirSharedTierDown
        exp_alerts:
          - exp_labels: { instance: cut-off, severity: warning }
            exp_annotations:
              summary: The shared tier is down for cut-off.
              description: Reads go to the origin until it is back. The dashboard's Cache page gives the error.
      - { eval_time: 15m, alertname: WeirSharedTierDown, exp_alerts: [] }

  - name: a broken version, a lost folder and failures alert, but an upload under way and bad requests do not
    interval: 1m
    input_series:
      - series: weir_predict_version_up{instance="a", model="m", version="2"}
        values: 0x20
      - series: weir_predict_version_up{instance="b", model="m", version="2"}
        values: 0 0 1x18
      - series: weir_predict_source_up{instance="a", model="m"}
        values: 0x20
      - series: weir_predict_source_up{instance="b", model="m"}
        values: 1x20
      - series: weir_predict_requests_total{instance="a", model="m", version="1", signature="s", outcome="ok"}
        values: 0+90x20
      - series: weir_predict_requests_total{instance="a", model="m", version="1", signature="s", outcome="timeout"}
        values: 0+10x20
      - series: weir_predict_requests_total{instance="b", model="m", version="1", signature="s", outcome="ok"}
        values: 0+50x20
      - series: weir_predict_requests_total{instance="b", model="m", version="1", signature="s", outcome="invalid"}
        values: 0+50x20
      - series: weir_predict_requests_total{instance="b", model="m", version="1", signature="s", outcome="timeout"}
        values: 0x20
    alert_rule_test:
      - eval_time: 20m
        alertname: WeirModelVersionBroken
        exp_alerts:
          - exp_labels: { instance: "a", model: "m", version: "2", severity: warning }
            exp_annotations:
              summary: Version 2 of m on a cannot be loaded.
              description: An older version is serving. The status at /v1/models/NAME gives the reason. Upload the version again, or delete it.
      - eval_time: 20m
        alertname: WeirModelSourceDown
        exp_alerts:
          - exp_labels: { instance: "a", model: "m", severity: warning }
            exp_annotations:
              summary: a cannot look for new versions of m.
              description: The loaded versions are serving. The dashboard gives the error. Check the model's URL and the credentials.
      - eval_time: 20m
        alertname: WeirPredictionsFailing
        exp_alerts:
          - exp_labels: { instance: "a", model: "m", severity: critical }
            exp_annotations:
              summary: Over 1% of requests for m on a fail through no fault of their own.
              description: weir_predict_requests_total gives the outcome. If it is overloaded or timeout, add servers or cores.

  - name: a node that is down alerts, but another program does not
    interval: 1m
    input_series:
      - series: up{job="cache", instance="bad"}
        values: 1x5 0x20
      - series: weir_cache_capacity_bytes{job="cache", instance="bad"}
        values: 1x5
      - series: up{job="cache", instance="good"}
        values: 1x25
      - series: weir_cache_capacity_bytes{job="cache", instance="good"}
        values: 1x25
      - series: up{job="other", instance="foreign"}
        values: 0x25
    alert_rule_test:
      - eval_time: 25m
        alertname: WeirDown
        exp_alerts:
          - exp_labels: { job: "cache", instance: "bad", severity: critical }
            exp_annotations:
              summary: bad does not answer.
              description: Its jobs cannot read through it. Read its log, look for a kill for want of memory, and start it again.

  - name: slow reads alert, but slow uploads do not
    interval: 1m
    input_series:
      - series: weir_origin_request_duration_seconds_sum{instance="bad", operation="get"}
        values: 0+80x25
      - series: weir_origin_request_duration_seconds_count{instance="bad", operation="get"}
        values: 0+10x25
      - series: weir_origin_request_duration_seconds_sum{instance="good", operation="get"}
        values: 0+1x25
      - series: weir_origin_request_duration_seconds_count{instance="good", operation="get"}
        values: 0+10x25
      - series: weir_origin_request_duration_seconds_sum{instance="good", operation="put"}
        values: 0+80x25
      - series: weir_origin_request_duration_seconds_count{instance="good", operation="put"}
        values: 0+10x25
    alert_rule_test:
      - eval_time: 25m
        alertname: WeirOriginSlow
        exp_alerts:
          - exp_labels: { instance: "bad", severity: warning }
            exp_annotations:
              summary: The origins of bad take over 2 s to begin a reply.
              description: Check the store's health and the route to it. Until it is better, weir warm spares jobs the wait.

  - name: an origin that has no files alerts, but one that lacks half does not
    interval: 1m
    input_series:
      - series: weir_origin_requests_total{instance="bad", outcome="not_found"}
        values: 0+9x25
      - series: weir_origin_requests_total{instance="good", outcome="not_found"}
        values: 0+9x25
      - series: weir_origin_requests_total{instance="good", outcome="ok"}
        values: 0+9x25
    alert_rule_test:
      - eval_time: 25m
        alertname: WeirOriginFindsNothing
        exp_alerts:
          - exp_labels: { instance: "bad", severity: warning }
            exp_annotations:
              summary: Over 90% of requests from bad to its origins find nothing.
              description: Check the endpoint, the bucket and the prefix, and whether the dataset was moved.

  - name: the endpoint's errors alert, but its clients' do not
    interval: 1m
    input_series:
      - series: weir_gateway_requests_total{instance="bad", status="200"}
        values: 0+90x25
      - series: weir_gateway_requests_total{instance="bad", status="503"}
        values: 0+10x25
      - series: weir_gateway_requests_total{instance="good", status="404"}
        values: 0+90x25
      - series: weir_gateway_requests_total{instance="good", status="503"}
        values: 0+0x25
    alert_rule_test:
      - eval_time: 25m
        alertname: WeirEndpointFailing
        exp_alerts:
          - exp_labels: { instance: "bad", severity: critical }
            exp_annotations:
              summary: Over 1% of requests to the S3 endpoint of bad fail.
              description: weir status names an origin that fails. If none does, read the node's log.

  - name: the mount's errors alert, but missing files do not
    interval: 1m
    input_series:
      - series: weir_mount_operations_total{instance="bad", outcome="ok"}
        values: 0+90x25
      - series: weir_mount_operations_total{instance="bad", outcome="error"}
        values: 0+10x25
      - series: weir_mount_operations_total{instance="good", outcome="not_found"}
        values: 0+90x25
      - series: weir_mount_operations_total{instance="good", outcome="error"}
        values: 0+0x25
    alert_rule_test:
      - eval_time: 25m
        alertname: WeirMountFailing
        exp_alerts:
          - exp_labels: { instance: "bad", severity: critical }
            exp_annotations:
              summary: Over 1% of operations on the mounts of bad fail.
              description: Programs get I/O errors. weir status names an origin that fails. If none does, read the node's log.

  - name: a rank that waits for input, and keeps the others waiting, alerts
    interval: 1m
    input_series:
      - series: weir_rank_step_seconds_total{instance="good", job_name="train", rank="0"}
        values: 0+60x25
      - series: weir_rank_input_wait_seconds_total{instance="good", job_name="train", rank="0"}
        values: 0+1x25
      - series: weir_rank_sync_seconds_total{instance="good", job_name="train", rank="0"}
        values: 0+24x25
      - series: weir_rank_step_seconds_total{instance="bad", job_name="train", rank="1"}
        values: 0+60x25
      - series: weir_rank_input_wait_seconds_total{instance="bad", job_name="train", rank="1"}
        values: 0+25x25
      - series: weir_rank_sync_seconds_total{instance="bad", job_name="train", rank="1"}
        values: 0+1x25
      - series: weir_rank_step_seconds_total{instance="good", job_name="even", rank="0"}
        values: 0+60x25
      - series: weir_rank_input_wait_seconds_total{instance="good", job_name="even", rank="0"}
        values: 0+1x25
      - series: weir_rank_sync_seconds_total{instance="good", job_name="even", rank="0"}
        values: 0+1x25
      - series: weir_rank_step_seconds_total{instance="good", job_name="even", rank="1"}
        values: 0+60x25
      - series: weir_rank_input_wait_seconds_total{instance="good", job_name="even", rank="1"}
        values: 0+1x25
      - series: weir_rank_sync_seconds_total{instance="good", job_name="even", rank="1"}
        values: 0+2x25
    alert_rule_test:
      - eval_time: 25m
        alertname: WeirJobWaitsForInput
        exp_alerts:
          - exp_labels: { instance: "bad", job_name: "train", rank: "1", severity: warning }
            exp_annotations:
              summary: Job train on bad waits for input over 30% of the time.
              description: weir status says why, and what each fix would gain.
      - eval_time: 25m
        alertname: WeirSlowRank
        exp_alerts:
          - exp_labels: { instance: "bad", job_name: "train", rank: "1", severity: warning }
            exp_annotations:
              summary: The other ranks of train wait for rank 1 on bad.
              description: weir status, given every node's address, says whether its input or its own work is slow.
