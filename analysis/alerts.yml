# Prometheus alert rules for the metrics of `bwsurvey-analyze export -o bwsurvey.prom`.
# List this file under rule_files. Simulated surveys raise no alert.
groups:
  - name: bwsurvey
    rules:
      - alert: BwsurveyHardwareFault
        expr: bwsurvey_findings{simulated="", severity="fail", action="drain"} > 0
        labels: {severity: critical}
        annotations:
          summary: >-
            Drain {{ $labels.node }}: {{ $labels.cause }}
            {{- if $labels.index }} on GPU {{ $labels.index }}{{ end }}
            {{- if $labels.nic }}, NIC {{ $labels.nic }}{{ end }}
            {{- if $labels.serial }}, serial {{ $labels.serial }}{{ end }}

      - alert: BwsurveySurveyAgain
        expr: >-
          sum without (gpu, index, pci, serial, nic, direction)
          (bwsurvey_findings{simulated="", severity="fail", action="survey_again"}) > 0
        labels: {severity: warning}
        annotations:
          summary: "Survey {{ $labels.node }} again, and do not drain it: {{ $labels.cause }}"

      # A fleet-wide failure has no node, and a file of version 0.1.0 has no action.
      - alert: BwsurveyOtherFailure
        expr: bwsurvey_findings{simulated="", severity="fail", action=""} > 0
        labels: {severity: warning}
        annotations:
          summary: '{{ or $labels.node "The survey" }} failed: {{ $labels.cause }}'

      - alert: BwsurveyWarning
        expr: bwsurvey_findings{simulated="", severity="warn", accepted=""} > 0
        labels: {severity: info}
        annotations:
          summary: '{{ or $labels.node "The survey" }} has a warning: {{ $labels.cause }}'

      - alert: BwsurveyIncomplete
        expr: bwsurvey_complete{simulated=""} == 0
        labels: {severity: warning}
        annotations:
          summary: The last survey stopped early, so no node has passed

      - alert: BwsurveyNodesNotSurveyed
        expr: bwsurvey_not_surveyed{simulated=""} > 0
        labels: {severity: info}
        annotations:
          summary: "Not surveyed: {{ $labels.nodes }}"

      - alert: BwsurveyPartNotJudged
        expr: bwsurvey_not_judged{simulated=""} > 0
        labels: {severity: info}
        annotations:
          summary: "Not evaluated: {{ $labels.part }} ({{ $labels.reason }})"

      # The threshold of 8 days suits a weekly survey.
      - alert: BwsurveyStale
        expr: >-
          time() - max without (file) (bwsurvey_start_timestamp_seconds{simulated=""}) > 8 * 86400
        labels: {severity: warning}
        annotations:
          summary: The last survey is more than 8 days old

      # A merged file keeps a node's last results, however old. If all are old, BwsurveyStale fires.
      - alert: BwsurveyNodeStale
        expr: >-
          time() - max without (file) (bwsurvey_node_start_timestamp_seconds{simulated=""})
          > 8 * 86400
          unless ignoring (node)
          time() - max without (file) (bwsurvey_start_timestamp_seconds{simulated=""}) > 8 * 86400
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} was last surveyed more than 8 days ago"

      - alert: BwsurveyAbsent
        expr: absent(bwsurvey_passed{simulated=""})
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: No survey of real GPUs reaches Prometheus
