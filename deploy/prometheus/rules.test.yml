# promtool test rules rules.test.yml
# Beside each crawl that has the trouble is one that has not.
rule_files: [rules.yml]
evaluation_interval: 1m
group_eval_order: [fleet-records, fleet-health]

tests:
  - name: the cost of a record, over two workers
    interval: 1m
    input_series:
      - {series: 'fleet_worker_usable_records_total{crawl="good",instance="a"}', values: 0+60x40}
      - {series: 'fleet_worker_usable_records_total{crawl="good",instance="b"}', values: 0+60x40}
      - {series: 'fleet_worker_leases_total{crawl="good",outcome="done"}', values: 0+180x40}
      - {series: 'fleet_worker_leases_total{crawl="good",outcome="retry"}', values: 0+60x40}
      - {series: 'fleet_worker_leases_total{crawl="good",outcome="back"}', values: 0+999x40}
      - {series: 'fleet_worker_response_bytes_total{crawl="good"}', values: 0+120000x40}
      - {series: 'fleet_worker_usable_records_total{crawl="dear"}', values: 0+60x40}
      - {series: 'fleet_worker_leases_total{crawl="dear",outcome="done"}', values: 0+480x40}
      - {series: 'fleet_worker_response_bytes_total{crawl="dear"}', values: 0+1200000000x40}
      - {series: 'fleet_worker_usable_records_total{crawl="idle"}', values: 5x40}
      - {series: 'fleet_worker_leases_total{crawl="idle",outcome="done"}', values: 5x40}
    promql_expr_test:
      - expr: crawl:fleet_usable_records:rate5m{crawl="good"} + 0
        eval_time: 10m
        exp_samples: [{labels: '{crawl="good"}', value: 2}]
      - expr: crawl:fleet_attempts_per_usable_record:ratio_rate5m + 0
        eval_time: 10m
        exp_samples: [{labels: '{crawl="good"}', value: 2}, {labels: '{crawl="dear"}', value: 8}]
      - expr: round(crawl:fleet_bytes_per_usable_record:ratio_rate5m{crawl="good"})
        eval_time: 10m
        exp_samples: [{labels: '{crawl="good"}', value: 1000}]
    alert_rule_test:
      - {alertname: FleetUsableRecordsLow, eval_time: 20m}
      - alertname: FleetUsableRecordsLow
        eval_time: 40m
        exp_alerts:
          - exp_labels: {crawl: dear, severity: warning}
            exp_annotations: {summary: dear spends more than five attempts on a usable record.}
      - alertname: FleetBytesPerRecordHigh
        eval_time: 40m
        exp_alerts:
          - exp_labels: {crawl: dear, severity: warning}
            exp_annotations: {summary: dear downloads more than 10 MB for a usable record.}

  - name: percentiles
    interval: 1m
    input_series:
      - {series: 'fleet_worker_job_completion_seconds_bucket{crawl="good",le="1"}', values: 0+60x20}
      - {series: 'fleet_worker_job_completion_seconds_bucket{crawl="good",le="5"}', values: 0+120x20}
      - {series: 'fleet_worker_job_completion_seconds_bucket{crawl="good",le="+Inf"}', values: 0+120x20}
      - {series: 'fleet_worker_attempt_duration_seconds_bucket{crawl="good",le="30"}', values: 0+60x20}
      - {series: 'fleet_worker_attempt_duration_seconds_bucket{crawl="good",le="+Inf"}', values: 0+60x20}
      - {series: 'fleet_worker_attempt_duration_seconds_bucket{crawl="slow",le="30"}', values: 0+30x20}
      - {series: 'fleet_worker_attempt_duration_seconds_bucket{crawl="slow",le="60"}', values: 0+60x20}
      - {series: 'fleet_worker_attempt_duration_seconds_bucket{crawl="slow",le="+Inf"}', values: 0+60x20}
    promql_expr_test:
      - expr: crawl:fleet_job_completion_seconds:p50_5m + 0
        eval_time: 10m
        exp_samples: [{labels: '{crawl="good"}', value: 1}]
      - expr: round(crawl:fleet_job_completion_seconds:p95_5m * 10)
        eval_time: 10m
        exp_samples: [{labels: '{crawl="good"}', value: 46}]
    alert_rule_test:
      - alertname: FleetAttemptsSlow
        eval_time: 20m
        exp_alerts:
          - exp_labels: {crawl: slow, severity: warning}
            exp_annotations: {summary: One attempt in twenty of slow takes more than 30 s.}

  - name: drift
    interval: 1m
    input_series:
      - {series: 'fleet_worker_usable_records_total{crawl="good"}', values: 0+600x20}
      - {series: 'fleet_worker_invalid_records_total{crawl="good"}', values: 0+6x20}
      - {series: 'fleet_worker_usable_records_total{crawl="tiny"}', values: 0+1x20}
      - {series: 'fleet_worker_invalid_records_total{crawl="tiny"}', values: 0+1x20}
      - {series: 'fleet_worker_usable_records_total{crawl="redesigned"}', values: 0+60x10 600x10}
      - {series: 'fleet_worker_invalid_records_total{crawl="redesigned"}', values: 0x10 60+60x10}
      - {series: 'fleet_paused_hosts{crawl="good",by="operator"}', values: 1x20}
      - {series: 'fleet_paused_hosts{crawl="guarded",by="drift"}', values: 0x10 1x10}
    alert_rule_test:
      - {alertname: FleetDrift, eval_time: 10m}
      - alertname: FleetDrift
        eval_time: 13m
        exp_alerts:
          - exp_labels: {crawl: redesigned, severity: critical}
            exp_annotations: {summary: "Extraction broke in redesigned. Mend the selectors, run fleet reparse, and resume."}
          - exp_labels: {crawl: guarded, severity: critical}
            exp_annotations: {summary: "Extraction broke in guarded. Mend the selectors, run fleet reparse, and resume."}

  - name: the queue
    interval: 1m
    input_series:
      - {series: 'fleet_queued_jobs{crawl="good"}', values: 90000-100x80}
      - {series: 'fleet_delayed_jobs{crawl="good"}', values: 0x80}
      - {series: 'fleet_leased_jobs{crawl="good"}', values: 8x80}
      - {series: 'fleet_finished_jobs_total{crawl="good",outcome="done"}', values: 0+100x80}
      - {series: 'fleet_finished_jobs_total{crawl="good",outcome="dead"}', values: 0x80}
      - {series: 'fleet_queued_jobs{crawl="growing"}', values: 2000+100x80}
      - {series: 'fleet_delayed_jobs{crawl="growing"}', values: 0x80}
      - {series: 'fleet_leased_jobs{crawl="growing"}', values: 8x80}
      - {series: 'fleet_finished_jobs_total{crawl="growing",outcome="done"}', values: 0+100x80}
      - {series: 'fleet_queued_jobs{crawl="stuck"}', values: 0x80}
      - {series: 'fleet_delayed_jobs{crawl="stuck"}', values: 0x80}
      - {series: 'fleet_leased_jobs{crawl="stuck"}', values: 3x80}
      - {series: 'fleet_finished_jobs_total{crawl="stuck",outcome="done"}', values: 0+100x10 1000x70}
      - {series: 'fleet_demand_jobs{crawl="paused"}', values: 9x80}
      - {series: 'fleet_paused{crawl="paused"}', values: 1x80}
    alert_rule_test:
      - {alertname: FleetQueueStuck, eval_time: 20m}
      - alertname: FleetQueueStuck
        eval_time: 30m
        exp_alerts:
          - exp_labels: {crawl: stuck, severity: critical}
            exp_annotations: {summary: stuck has work and ends no job. The dashboard says what holds it up.}
      - {alertname: FleetBacklogGrowing, eval_time: 50m}
      - alertname: FleetBacklogGrowing
        eval_time: 70m
        exp_alerts:
          - exp_labels: {crawl: growing, severity: warning}
            exp_annotations: {summary: growing has gained jobs faster than it ends them for an hour.}

  - name: health
    interval: 1m
    input_series:
      - {series: 'fleet_quarantined_routes{crawl="good"}', values: 1x30}
      - {series: 'fleet_workers{crawl="good"}', values: 0x30}
      - {series: 'fleet_quarantined_routes{crawl="bad"}', values: 1x30}
      - {series: 'fleet_workers{crawl="bad"}', values: 2x30}
      - {series: fleet_redis_up, values: 1x10 0x20}
      - {series: 'fleet_last_run_verdict{crawl="good",verdict="failed"}', values: 1x10 0x20}
      - {series: 'fleet_last_run_verdict{crawl="good",verdict="degraded"}', values: 0x10 1x20}
      - {series: 'fleet_last_run_verdict{crawl="bad",verdict="failed"}', values: 0x10 1x20}
      - {series: 'fleet_worker_ready{crawl="good"}', values: 1x27 0 1 1}
      - {series: 'fleet_worker_ready{crawl="bad"}', values: 0x30}
      - {series: 'fleet_worker_host_problems_total{crawl="good",host="a.example",problem="429"}', values: 0+1x30}
      - {series: 'fleet_worker_host_problems_total{crawl="bad",host="b.example",problem="403"}', values: 0+5x30}
      - {series: 'fleet_finished_jobs_total{crawl="good",outcome="dead"}', values: 0+1x30}
      - {series: 'fleet_finished_jobs_total{crawl="bad",outcome="dead"}', values: 0+5x30}
      - {series: 'fleet_lease_expirations_total{crawl="good"}', values: 0x4 32x25}
      - {series: 'fleet_lease_expirations_total{crawl="bad"}', values: 0+4x30}
    alert_rule_test:
      - {alertname: FleetBlind, eval_time: 10m}
      - alertname: FleetBlind
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "Redis or fleet serve is down, so the other alerts and KEDA see nothing."}
      - alertname: FleetRunFailed
        eval_time: 30m
        exp_alerts:
          - exp_labels: {crawl: bad, severity: critical}
            exp_annotations: {summary: "The last run of bad failed: fleet runs bad"}
      - alertname: FleetWorkersWaiting
        eval_time: 28m
        exp_alerts:
          - exp_labels: {crawl: bad, severity: critical}
            exp_annotations: {summary: "Workers of bad wait for Redis, a store or a broker. Their log says which."}
      - alertname: FleetHostRefusing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {crawl: bad, host: b.example, problem: "403", severity: warning}
            exp_annotations: {summary: bad keeps getting 403 for b.example.}
      - alertname: FleetRoutesQuarantined
        eval_time: 30m
        exp_alerts:
          - exp_labels: {crawl: bad, severity: warning}
            exp_annotations: {summary: "A proxy is down or refuses its password: fleet status bad"}
      - alertname: FleetDeadLetters
        eval_time: 30m
        exp_alerts:
          - exp_labels: {crawl: bad, severity: warning}
            exp_annotations: {summary: "Jobs are being given up: fleet dead list bad"}
      - alertname: FleetLeasesExpiring
        eval_time: 30m
        exp_alerts:
          - exp_labels: {crawl: bad, severity: warning}
            exp_annotations: {summary: Workers of bad keep dying or hanging. Check their memory limit.}
