# For the metrics of "certlet certs status" and "certlet cluster status", with --output prometheus, taken hourly,
# and for those of the renewer.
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
        # The renewer needs no "certs status" beside it.
        expr: >-
          time() - certlet_last_check_timestamp_seconds > 3 * 3600
          or absent(certlet_last_check_timestamp_seconds) unless on () certlet_renewer_leader
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: certlet has reported no status for three hours.
  # One alert for each node. The rules above and below cover the kubelets' serving certificates.
  - name: certlet-cluster
    rules:
      - alert: ClusterCertificateExpiresSoon
        # Also once it has expired. A short-lived certificate is ok until it is due, and does not count before.
        expr: >-
          min by (node) (
            certlet_cluster_certificate_expiry_timestamp_seconds{kind!="kubelet-serving"}
            unless ignoring (status) certlet_cluster_certificate_status{status="ok"}
          ) - time() < 7 * 86400
        # The renewer needs a minute or two for one that has just come due.
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Certificates on {{ or $labels.node `the certlet host` }} have under a week left. Run: certlet cluster status"
      - alert: ClusterCertificateBroken
        # Longer than one sample lasts, which may have been taken during a restart.
        # A stale login has no expiry: the one that its process holds may end at any time.
        expr: >-
          count by (node, status) (
            certlet_cluster_certificate_status{
              kind!="kubelet-serving", status=~"unreadable|key-mismatch|untrusted|not-serving"
            }
            or certlet_cluster_certificate_status{status="stale"}
            unless ignoring (status) certlet_cluster_certificate_expiry_timestamp_seconds
          )
        for: 90m
        labels: { severity: critical }
        annotations:
          summary: "Certificates on {{ or $labels.node `the certlet host` }} are {{ $labels.status }}. Run: certlet cluster status"
      - alert: ClusterCertificateDue
        expr: >-
          count by (node, status) (certlet_cluster_certificate_status{
            kind!~"ca|kubelet-serving", status=~"expiring|stale|unchecked"
          })
        for: 26h
        labels: { severity: warning }
        annotations:
          summary: "Certificates on {{ or $labels.node `the certlet host` }} are {{ $labels.status }}. Run: certlet cluster status"
      - alert: ClusterCaExpiresSoon
        expr: certlet_cluster_certificate_status{kind="ca", status="expiring"}
        labels: { severity: warning }
        annotations:
          summary: "The cluster's {{ $labels.name }} is in its last year. Run: certlet cluster ca extend"
      - alert: ClusterCaRotationOpen
        # It rests only in overlap, and nothing is renewed automatically until it ends.
        expr: >-
          time() - certlet_cluster_ca_rotation_start_timestamp_seconds{stage="overlap"} > 7 * 86400
          or certlet_cluster_ca_rotation_start_timestamp_seconds{stage!="overlap"}
        for: 6h
        labels: { severity: warning }
        annotations:
          summary: "A rotation of the cluster's CAs is still at the stage {{ $labels.stage }}. Run: certlet cluster status"
      - alert: ClusterCheckIncomplete
        # Not for the nodes that certlet never logs in to, such as those that run Windows or an agent.
        expr: >-
          count(certlet_cluster_node_unseen{reason=~"unreachable|not-in-folder"} or certlet_cluster_nodes_listed == 0)
        for: 2h
        labels: { severity: warning }
        annotations:
          summary: "certlet cannot see the certificates of every node. Run: certlet cluster status"
      - alert: ClusterStatusIsOld
        expr: >-
          time() - certlet_cluster_last_check_timestamp_seconds > 3 * 3600
          or absent(certlet_cluster_last_check_timestamp_seconds)
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: certlet has reported no cluster status for three hours.
  - name: certlet-renewer
    rules:
      - alert: RenewerStopped
        # After a day with no replica, ClusterStatusIsOld goes on.
        expr: count(last_over_time(certlet_renewer_leader[1d])) unless on () certlet_renewer_leader == 1
        for: 15m
        labels: { severity: critical }
        annotations:
          summary: "Nothing renews kubeadm's certificates. Run: certlet doctor"
      - alert: RenewerFailing
        expr: max(certlet_renewer_consecutive_failures) >= 3
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The renewer keeps failing. Run: certlet doctor"
      - alert: ApiServerNeedsRestart
        expr: >-
          count by (node) (
            certlet_cluster_certificate_status{kind="loopback", status=~"expiring|expired"}
            or certlet_cluster_certificate_status{name=~"apiserver|etcd-server|etcd-peer", status="stale"}
          ) and on () certlet_renewer_leader == 1
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "The renewer does not restart the only API server or etcd, on {{ $labels.node }}. Run: certlet cluster renew --if-needed"
      - alert: KubeletCertificateNotRenewed
        # A kubelet asks the signer before the last tenth of its certificate's life.
        expr: >-
          count by (node) (certlet_cluster_certificate_status{kind="kubelet-serving", status!="ok"})
          and on () certlet_renewer_leader == 1
        for: 15m
        labels: { severity: critical }
        annotations:
          summary: "The serving certificate of {{ $labels.node }} is overdue, or is not served. Run: certlet doctor"
