groups:
  - name: vmtop
    rules:
      # vmtop raises a finding only once it has lasted, so this alert needs no `for`.
      - alert: VmtopCriticalFinding
        expr: vmtop_finding{severity="critical"}
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.kind }}: {{ $labels.victim }} suffers on {{ $labels.instance }}"
          description: "The culprit is {{ or $labels.culprit \"unknown\" }}. Run vmtop there."
      - alert: VmtopLastingWarning
        expr: max without (severity, culprit) (vmtop_finding)
          unless ignoring (severity, culprit) vmtop_finding{severity="critical"}
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.kind }}: {{ $labels.victim }} suffers on {{ $labels.instance }}"
      - alert: VmtopStoreUnhealthy
        expr: max without (health) (vmtop_store_health{health!="ok"})
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.store }} on {{ $labels.instance }} is not healthy; run vmtop dump stores"
      - alert: VmtopSilent
        expr: vmtop_sample_age_seconds unless on (job, instance) vmtop_source_ok
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "vmtop's agent on {{ $labels.instance }} sends no samples"
      - alert: VmtopCannotTell
        expr: vmtop_unknown{reason=~"blind|no-match|dead-vm"}
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "vmtop cannot judge {{ $labels.instance }} ({{ $labels.reason }}); run vmtop check"
      - alert: VmtopBlind
        expr: vmtop_source_ok{source=~"vms|threads|diskstats|qmp|libvirt|space"} == 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "vmtop on {{ $labels.instance }} lacks {{ $labels.source }}; run vmtop doctor"
