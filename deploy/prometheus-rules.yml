# Rules for a Prometheus that scrapes the admin port of each gateway, in a job named `egressd`. See docs/console.md.
groups:
  - name: egressd
    rules:
      # A reason has no series before its first refusal, so increase() would miss a burst between two scrapes.
      # This sum begins at zero. Its parts are only ever reset together, so it is still a counter.
      - record: instance:egressd_refusals:total
        expr: >
          sum by (job, instance) (egressd_events_total{verdict="deny",event!~"admin|review"})
          or sum by (job, instance) (0 * egressd_audit_writable)

      - alert: EgressdDown
        expr: up{job="egressd"} == 0 or absent(up{job="egressd"})
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Gateway {{ $labels.instance }} cannot be scraped"
          description: If it is down, its agents have no network.

      - alert: EgressdLogUnwritable
        expr: egressd_audit_writable == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Gateway {{ $labels.instance }} cannot write its audit log"
          description: Nothing leaves until it can. Its /readyz says why.

      - alert: EgressdStoreLost
        expr: egressd_store_up == 0
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "Replica {{ $labels.instance }} has lost its store"
          description: Reviews and budgets fail now, and all else once its `grace` is over.

      - alert: EgressdEventsUndelivered
        expr: increase(egressd_events_total{event="admin",verdict="error"}[15m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "Retention on {{ $labels.instance }} removed events that a sink had not got"
          description: "`egressd log show --verdict error` names the sink."

      - alert: EgressdPolicyStale
        expr: egressd_policy_stale == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Gateway {{ $labels.instance }} could not reload, and keeps an older policy"
          description: "`egressd check` points at the mistake."

      - alert: EgressdAgentMayBeHijacked
        expr: increase(egressd_alerts_total{alert=~"secret|read_then_send|dns_tunnel|bypass"}[15m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "Gateway {{ $labels.instance }} raised {{ $labels.alert }}"
          description: The console's Alerts page has the agent and the evidence.

      - alert: EgressdAgentIsUnusual
        expr: increase(egressd_alerts_total{alert=~"repeated_blocks|spike"}[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "Gateway {{ $labels.instance }} raised {{ $labels.alert }}"
          description: The console's Alerts page has the agent and the evidence.

      - alert: EgressdRefusalSurge
        expr: increase(instance:egressd_refusals:total[5m]) > 100
        labels: { severity: warning }
        annotations:
          summary: "Gateway {{ $labels.instance }} refused about {{ $value | printf \"%.0f\" }} attempts in 5 minutes"
          description: "`egressd log show --since 5m --verdict deny` shows whose they were."

      - alert: EgressdUpstreamFailing
        expr: >
          sum by (job, instance) (rate(egressd_events_total{event="done",reason="upstream_failed"}[5m]))
          > 0.25 * sum by (job, instance) (rate(egressd_events_total{event="done"}[5m]))
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Over a quarter of the exchanges on {{ $labels.instance }} fail upstream"
          description: Look at its resolver, its upstream proxy and the origins.

      - alert: EgressdSinkFailing
        expr: increase(egressd_sink_failures_total[2m]) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Sink {{ $labels.sink }} of {{ $labels.instance }} keeps failing"
          description: "Its events wait in the log. `egressd sinks test` says why."

      - alert: EgressdSinkBehind
        expr: egressd_sink_lag_seconds > 900
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Sink {{ $labels.sink }} of {{ $labels.instance }} is {{ $value | humanizeDuration }} behind"
          description: New alerts wait behind the older events.

      - alert: EgressdSinkRejecting
        expr: increase(egressd_sink_rejected_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "Sink {{ $labels.sink }} of {{ $labels.instance }} has rejected events"
          description: They are not sent again. The gateway's own messages name the lines of the log.
