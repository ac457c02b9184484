# fleet_worker_* is summed over the workers. For fleet_*, max allows several `fleet serve`.
groups:
  - name: fleet-records
    rules:
      - record: crawl:fleet_usable_records:rate5m
        expr: sum by (crawl) (rate(fleet_worker_usable_records_total[5m]))
      - record: crawl:fleet_invalid_records:rate5m
        expr: sum by (crawl) (rate(fleet_worker_invalid_records_total[5m]))
      - record: crawl:fleet_attempts:rate5m
        expr: sum by (crawl) (rate(fleet_worker_leases_total{outcome=~"done|skip|retry|dead"}[5m]))
      - record: crawl:fleet_usable_records_per_attempt:ratio_rate5m
        expr: crawl:fleet_usable_records:rate5m / (crawl:fleet_attempts:rate5m > 0)
      - record: crawl:fleet_attempts_per_usable_record:ratio_rate5m
        expr: crawl:fleet_attempts:rate5m / (crawl:fleet_usable_records:rate5m > 0)
      - record: crawl:fleet_bytes_per_usable_record:ratio_rate5m
        expr: |
          sum by (crawl) (rate(fleet_worker_response_bytes_total[5m]))
            / (crawl:fleet_usable_records:rate5m > 0)
      - record: crawl:fleet_job_completion_seconds:p50_5m
        expr: histogram_quantile(0.5, sum by (crawl, le) (rate(fleet_worker_job_completion_seconds_bucket[5m])))
      - record: crawl:fleet_job_completion_seconds:p95_5m
        expr: histogram_quantile(0.95, sum by (crawl, le) (rate(fleet_worker_job_completion_seconds_bucket[5m])))
      - record: crawl:fleet_attempt_duration_seconds:p50_5m
        expr: histogram_quantile(0.5, sum by (crawl, le) (rate(fleet_worker_attempt_duration_seconds_bucket[5m])))
      - record: crawl:fleet_attempt_duration_seconds:p95_5m
        expr: histogram_quantile(0.95, sum by (crawl, le) (rate(fleet_worker_attempt_duration_seconds_bucket[5m])))
      - record: crawl:fleet_store_write_seconds:p95_5m
        expr: histogram_quantile(0.95, sum by (crawl, le) (rate(fleet_worker_store_write_seconds_bucket[5m])))
      - record: crawl:fleet_open_jobs:sum
        expr: sum by (crawl) (max by (crawl, pool) (fleet_queued_jobs + fleet_delayed_jobs + fleet_leased_jobs))

      # In this group, so that they see the figures of the same evaluation.
      - alert: FleetDrift
        expr: |
          (
            crawl:fleet_invalid_records:rate5m > 0.25 * crawl:fleet_usable_records:rate5m
            and sum by (crawl) (increase(fleet_worker_invalid_records_total[5m])) >= 10
          )
          or max by (crawl) (fleet_paused_hosts{by="drift"}) > 0
        labels: {severity: critical}
        annotations:
          summary: "Extraction broke in {{ $labels.crawl }}. Mend the selectors, run fleet reparse, and resume."
      - alert: FleetUsableRecordsLow
        expr: crawl:fleet_usable_records_per_attempt:ratio_rate5m < 0.2
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.crawl }} spends more than five attempts on a usable record."
      - alert: FleetBytesPerRecordHigh
        expr: crawl:fleet_bytes_per_usable_record:ratio_rate5m > 10e6
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.crawl }} downloads more than 10 MB for a usable record."
      - alert: FleetAttemptsSlow
        expr: crawl:fleet_attempt_duration_seconds:p95_5m > 30
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "One attempt in twenty of {{ $labels.crawl }} takes more than 30 s."
      - alert: FleetQueueStuck
        expr: |
          (crawl:fleet_open_jobs:sum > 0 or max by (crawl) (fleet_demand_jobs) > 0)
          unless on (crawl) increase(fleet_finished_jobs_total[5m]) > 0
          unless on (crawl) fleet_paused == 1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.crawl }} has work and ends no job. The dashboard says what holds it up."
      - alert: FleetBacklogGrowing
        expr: deriv(crawl:fleet_open_jobs:sum[15m]) > 0 and crawl:fleet_open_jobs:sum > 1000
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.crawl }} has gained jobs faster than it ends them for an hour."

  - name: fleet-health
    rules:
      - alert: FleetBlind
        expr: absent(fleet_redis_up == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Redis or fleet serve is down, so the other alerts and KEDA see nothing."
      - alert: FleetRunFailed
        expr: max by (crawl) (fleet_last_run_verdict{verdict="failed"}) == 1
        labels: {severity: critical}
        annotations:
          summary: "The last run of {{ $labels.crawl }} failed: fleet runs {{ $labels.crawl }}"
      - alert: FleetWorkersWaiting
        expr: min by (crawl) (fleet_worker_ready) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Workers of {{ $labels.crawl }} wait for Redis, a store or a broker. Their log says which."
      - alert: FleetHostRefusing
        expr: sum by (crawl, host, problem) (increase(fleet_worker_host_problems_total{problem=~"403|407|429"}[10m])) >= 20
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.crawl }} keeps getting {{ $labels.problem }} for {{ $labels.host }}."
      - alert: FleetRoutesQuarantined
        expr: max by (crawl) (fleet_quarantined_routes) > 0 and on (crawl) fleet_workers > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A proxy is down or refuses its password: fleet status {{ $labels.crawl }}"
      - alert: FleetDeadLetters
        expr: max by (crawl) (increase(fleet_finished_jobs_total{outcome="dead"}[15m])) >= 50
        labels: {severity: warning}
        annotations:
          summary: "Jobs are being given up: fleet dead list {{ $labels.crawl }}"
      - alert: FleetLeasesExpiring
        expr: max by (crawl) (increase(fleet_lease_expirations_total[10m])) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: "Workers of {{ $labels.crawl }} keep dying or hanging. Check their memory limit."
