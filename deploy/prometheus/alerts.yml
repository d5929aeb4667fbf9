groups:
  - name: amortix
    rules:
      - alert: AmortixDown
        expr: absent(up{job="amortix-server"} == 1)
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "No server answers."}

      - alert: AmortixDependencyDown
        expr: min by (dependency) (amortix_dependency_up) == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "A server cannot reach {{ $labels.dependency }}."}

      - alert: AmortixFailing
        expr: sum(rate(amortix_requests_total{status=~"5.."}[5m])) / sum(rate(amortix_requests_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "Over 5% of requests fail; amortix_errors_total has the cause."}

      - alert: AmortixInternalError
        expr: sum(increase(amortix_errors_total{code="internal_error"}[10m])) > 0
        labels: {severity: warning}
        annotations: {summary: "A request gave a 500; the log has its traceback."}

      - alert: AmortixOverloaded
        expr: sum(rate(amortix_errors_total{code="overloaded"}[5m])) / sum(rate(amortix_requests_total[5m])) > 0.01
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Over 1% of requests are turned away; add a replica."}

      - alert: AmortixSlowQueue
        expr: histogram_quantile(0.99, sum by (le) (rate(amortix_queue_seconds_bucket[5m]))) > 0.5
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Requests wait over half a second for the engine; add a replica."}

      - alert: AmortixModelBroken
        expr: max(amortix_models_broken) > 0
        for: 1m
        labels: {severity: warning}
        annotations: {summary: "A model cannot be loaded; the log names it."}

      # 1% fail by chance when the model is right.
      - alert: AmortixPoorFit
        expr: >
          sum by (model) (increase(amortix_fit_checks_total{fit="poor"}[30m]))
          / (sum by (model) (increase(amortix_fit_checks_total[30m])) > 50) > 0.2
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Over 20% of the data sent to {{ $labels.model }} does not fit it."}

      - alert: AmortixWorkerDown
        expr: absent(up{job="amortix-worker"} == 1)
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "No worker answers; jobs wait."}

      - alert: AmortixJobsFailing
        expr: sum(increase(amortix_worker_jobs_total{outcome=~"failed|crashed"}[1h])) > 2
        labels: {severity: warning}
        annotations: {summary: "Several training jobs failed or crashed within an hour."}
