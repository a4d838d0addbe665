rule_files: [alerts.yml]
tests:
  - name: a healthy job, and a fault that passes, fire nothing
    interval: 1m
    input_series:
      - {series: 'mlwatch_probe_attached{instance="a", pid="1"}', values: 1x20}
      - {series: 'mlwatch_out_of_memory_seconds{instance="a"}', values: 90000x20}
      - {series: 'mlwatch_finding{instance="a", kind="host-growth", severity="info"}', values: 1x20}
      - {series: 'mlwatch_finding{instance="a", kind="slowdown", severity="warning"}', values: 1 1 stale}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 15m, exp_samples: []}
  - name: each rule fires once, however many ranks have the fault
    interval: 1m
    input_series:
      - {series: 'mlwatch_probe_attached{instance="a", pid="1"}', values: 0x20}
      - {series: 'mlwatch_probe_attached{instance="a", pid="2"}', values: 1x20}
      - {series: 'mlwatch_out_of_memory_seconds{instance="a"}', values: 3600x20}
      - {series: 'mlwatch_out_of_handles_seconds{instance="a"}', values: 3600x20}
      - {series: 'mlwatch_finding{instance="a", kind="hang", severity="critical", rank="0"}', values: 1x20}
      - {series: 'mlwatch_finding{instance="a", kind="hang", severity="critical", rank="1"}', values: 1x20}
      - {series: 'mlwatch_finding{instance="a", kind="non-finite-loss", severity="critical"}', values: 1x20}
      - {series: 'mlwatch_finding{instance="a", kind="retracing", severity="warning"}', values: 1x20}
    promql_expr_test:
      - expr: 'count by (alertname) (ALERTS{alertstate="firing"})'
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="TrainingRunsOutOfMemory"}', value: 1}
          - {labels: '{alertname="TrainingRunsOutOfHandles"}', value: 1}
          - {labels: '{alertname="TrainingHangs"}', value: 1}
          - {labels: '{alertname="TrainingLossIsNotFinite"}', value: 1}
          - {labels: '{alertname="TrainingHasAFault"}', value: 1}
          - {labels: '{alertname="TrainingIsNotSeen"}', value: 1}
