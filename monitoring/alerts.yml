# For `rule_files` in prometheus.yml. `promtool test rules alerts.test.yml` checks them.
groups:
  - name: mlwatch
    rules:
      - alert: TrainingRunsOutOfMemory
        expr: mlwatch_out_of_memory_seconds < 6 * 3600
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} runs out of memory in {{ $value | humanizeDuration }}."
      - alert: TrainingRunsOutOfHandles
        expr: mlwatch_out_of_handles_seconds < 6 * 3600
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} runs out of handles in {{ $value | humanizeDuration }}."
      - alert: TrainingHangs
        expr: max by (job, instance) (mlwatch_finding{kind="hang"}) == 1
        labels: {severity: critical}
        annotations:
          summary: "The job at {{ $labels.instance }} makes no progress."
      - alert: TrainingLossIsNotFinite
        expr: max by (job, instance) (mlwatch_finding{kind="non-finite-loss"}) == 1
        labels: {severity: critical}
        annotations:
          summary: "The loss of the job at {{ $labels.instance }} is NaN or infinite."
      - alert: TrainingHasAFault
        expr: >-
          max by (job, instance, kind)
          (mlwatch_finding{kind!~"hang|non-finite-loss", severity=~"warning|critical"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The job at {{ $labels.instance }} has {{ $labels.kind }}."
      - alert: TrainingIsNotSeen
        expr: min by (job, instance) (mlwatch_probe_attached or mlwatch_connected) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "mlwatch cannot see into the job at {{ $labels.instance }}."
