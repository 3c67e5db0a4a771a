# For the metrics of "certlet certs status --output prometheus", taken hourly.
groups:
  - name: certlet
    rules:
      - alert: KubeletCertificateRejected
        expr: certlet_node_status{status=~"expired|untrusted"} == 1
        labels: { severity: critical }
        annotations:
          summary: "The certificate of {{ $labels.node }} is {{ $labels.status }}. Run: certlet certs rotate --if-needed"
      - alert: KubeletCertificateExpiresSoon
        expr: certlet_certificate_expiry_timestamp_seconds - time() < 7 * 86400
        labels: { severity: critical }
        annotations:
          summary: "The certificate of {{ $labels.node }} has under a week left. Run: certlet certs rotate --if-needed"
      - alert: KubeletCertificateNotOk
        # Long enough for the daily rotation to have had its turn.
        expr: certlet_node_ok == 0
        for: 26h
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.node }} has not been ok for a day. Run: certlet certs status {{ $labels.node }}"
      - alert: KubeletCaExpiresSoon
        expr: certlet_ca_expiry_timestamp_seconds - time() < 180 * 86400
        labels: { severity: warning }
        annotations:
          summary: The kubelet CA has under six months left.
      - alert: NodesUnknownToCertlet
        expr: certlet_unknown_nodes > 0
        for: 2h
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} Nodes are not recorded. Run: certlet node import --from-cluster"
      - alert: CertletCheckIncomplete
        expr: certlet_check_complete == 0
        for: 2h
        labels: { severity: warning }
        annotations:
          summary: "certlet cannot see all of the cluster. Run: certlet certs status"
      - alert: CertletStatusIsOld
        expr: time() - certlet_last_check_timestamp_seconds > 3 * 3600 or absent(certlet_last_check_timestamp_seconds)
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: certlet has reported no status for three hours.
