# A Prometheus rule file. The chart installs the groups that suit its values.
groups:
  - name: berth-webhook
    rules:
      - alert: BerthWebhookDown
        expr: absent(berth_webhook_ready == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica of Berth's webhook is ready
          description: Pods in covered namespaces are being refused, or admitted unchecked if the hooks fail open.
      - alert: BerthWebhookCannotJudge
        expr: sum(rate(berth_webhook_reviews_total{outcome="failed"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Berth's webhook fails some reviews with an error
          description: Its calls to the API server are failing. Its log has the cause.
      - alert: BerthWebhookFilesInvalid
        expr: min by (files) (berth_webhook_files_valid) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Berth's webhook cannot load its {{ $labels.files }}
          description: It keeps using the last good version, but a restart would fail.
      - alert: BerthCertificateNotRenewing
        expr: min(berth_webhook_certificate_synced) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Berth's webhook cannot renew its certificate
          description: It cannot read or write its Secret or its webhook configurations. Its log has the cause.
  - name: berth-controller
    rules:
      - alert: BerthControllerDown
        expr: absent(berth_controller_leading)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No replica of Berth's controller is running
          description: Look at the Deployment berth-controller.
      - alert: BerthDaemonSetRefused
        expr: max by (namespace, daemonset) (berth_daemonset_nodes{state="refused"} or berth_daemonset_probe_refused) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Admission refuses pods of the DaemonSet {{ $labels.namespace }}/{{ $labels.daemonset }}
          description: Run `berth explain` on it for the reason.
  - name: berth-takeover
    rules:
      - alert: BerthNoDaemonSetController
        # berth_controller_rival is 1 while the stock controller runs, and that one is then active.
        expr: absent(berth_controller_active == 1) and on () absent(berth_controller_rival == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No DaemonSet controller is active
          description: New nodes get no daemon pods, and so no network. Repair Berth, or turn the stock controller on.
      - alert: BerthPodsHeld
        expr: max by (namespace, daemonset) (berth_daemonset_held_pods) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Pods of the DaemonSet {{ $labels.namespace }}/{{ $labels.daemonset }} run on nodes that admission excludes
          description: They get no update and would not be replaced. The DaemonSet's condition PodsHeld says why.
      - alert: BerthRolloutFailed
        expr: max by (namespace, daemonset) (berth_daemonset_rollout_state{state="Failed"}) == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The rollout of the DaemonSet {{ $labels.namespace }}/{{ $labels.daemonset }} has failed
          description: The new version went no further than its stage. Run `berth rollout status` on it for the cause.
      - alert: BerthRolloutWaiting
        expr: max by (namespace, daemonset) (berth_daemonset_rollout_state{state!~"Failed|Soaking|Complete"}) == 1
        for: 4h
        labels: {severity: warning}
        annotations:
          summary: The rollout of the DaemonSet {{ $labels.namespace }}/{{ $labels.daemonset }} has waited for hours
          description: It is paused, awaits approval, or is held up by some node. Run `berth rollout status` on it.
      - alert: BerthStandingBy
        expr: max(berth_controller_rival) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Berth is standing by, because another DaemonSet controller is running
          description: Add -daemonset to the present list in every kube-controller-manager's --controllers.
