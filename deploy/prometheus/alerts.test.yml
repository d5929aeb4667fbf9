# promtool test rules deploy/prometheus/alerts.test.yml
rule_files: [alerts.yml]

tests:
  - name: a healthy service, with one replica down and the odd failure, is quiet
    interval: 1m
    input_series:
      - {series: 'up{job="amortix-server", instance="a"}', values: 1x60}
      - {series: 'up{job="amortix-server", instance="b"}', values: 0x60}
      - {series: 'up{job="amortix-worker"}', values: 1x60}
      - {series: 'amortix_dependency_up{dependency="redis"}', values: 1x58 0 1}
      - {series: 'amortix_requests_total{status="200"}', values: 0+1000x60}
      - {series: 'amortix_requests_total{status="422"}', values: 0+500x60}
      - {series: 'amortix_requests_total{status="503"}', values: 0+10x60}
      - {series: 'amortix_errors_total{code="internal_error"}', values: 1x60}
      - {series: 'amortix_errors_total{code="overloaded"}', values: 0+1x60}
      - {series: 'amortix_queue_seconds_bucket{le="0.5"}', values: 0+999x60}
      - {series: 'amortix_queue_seconds_bucket{le="1.0"}', values: 0+1000x60}
      - {series: 'amortix_queue_seconds_bucket{le="+Inf"}', values: 0+1000x60}
      - {series: amortix_models_broken, values: 0x60}
      - {series: 'amortix_fit_checks_total{model="busy", fit="ok"}', values: 0+99x60}
      - {series: 'amortix_fit_checks_total{model="busy", fit="poor"}', values: 0+1x60}
      - {series: 'amortix_fit_checks_total{model="rare", fit="poor"}', values: 0+1x60}
      - {series: 'amortix_worker_jobs_total{outcome="failed"}', values: 0x30 1x29}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 60m, exp_samples: []}

  - name: each fault raises its alert
    interval: 1m
    input_series:
      - {series: 'up{job="amortix-server"}', values: 1x10 0x30}
      - {series: 'amortix_dependency_up{dependency="redis"}', values: 1x10 0x30}
      - {series: 'amortix_requests_total{status="200"}', values: 0+1000x40}
      - {series: 'amortix_requests_total{status="503"}', values: 0+100x40}
      - {series: 'amortix_errors_total{code="internal_error"}', values: 0x35 1x4}
      - {series: 'amortix_errors_total{code="overloaded"}', values: 0+50x40}
      - {series: 'amortix_queue_seconds_bucket{le="0.5"}', values: 0+900x40}
      - {series: 'amortix_queue_seconds_bucket{le="1.0"}', values: 0+1000x40}
      - {series: 'amortix_queue_seconds_bucket{le="+Inf"}', values: 0+1000x40}
      - {series: amortix_models_broken, values: 1x40}
      - {series: 'amortix_fit_checks_total{model="busy", fit="ok"}', values: 0+70x40}
      - {series: 'amortix_fit_checks_total{model="busy", fit="poor"}', values: 0+30x40}
      - {series: 'amortix_worker_jobs_total{outcome="crashed"}', values: 0x30 3x9}
    promql_expr_test:
      - expr: count by (alertname, dependency, model) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="AmortixDown"}', value: 1}
          - {labels: '{alertname="AmortixDependencyDown", dependency="redis"}', value: 1}
          - {labels: '{alertname="AmortixFailing"}', value: 1}
          - {labels: '{alertname="AmortixInternalError"}', value: 1}
          - {labels: '{alertname="AmortixOverloaded"}', value: 1}
          - {labels: '{alertname="AmortixSlowQueue"}', value: 1}
          - {labels: '{alertname="AmortixModelBroken"}', value: 1}
          - {labels: '{alertname="AmortixPoorFit", model="busy"}', value: 1}
          - {labels: '{alertname="AmortixWorkerDown"}', value: 1}
          - {labels: '{alertname="AmortixJobsFailing"}', value: 1}
