# What can be proven of a node's certificates and processes. probes.ts chooses among these functions.
# Each runs in a subshell, and sets $why if it fails.

# etcd without a quorum accepts a connection and never answers.
https_seconds=3

# run_probes before|after NAMES runs them side by side. It sets $failed to names, and $failures to "NAME WHY" with tabs between.
run_probes() {
  failed='' failures=''
  probe_lines=$(
    for probe in $2; do run_probe "$1_$probe" || printf '%s %.300s\n' "$probe" "${why%%"$newline"*}" & done
    wait
  )
  [ -z "$probe_lines" ] || probe_lines=$probe_lines$newline
  while [ -n "$probe_lines" ]; do
    probe_line=${probe_lines%%"$newline"*} probe_lines=${probe_lines#*"$newline"}
    failed="$failed ${probe_line%% *}" failures=$failures$probe_line$tab
  done
}

run_probe() {
  why='its login cannot be read'
  eval "probe_command=\$$1"
  eval "$probe_command" >/dev/null 2>&1
}

# answers HOST:PORT PATH
answers() {
  https_get "$1" "$2" && return
  why='no answer'
  [ -z "$http_status" ] || why="status $http_status"
  case $response in *'"message":'*) why=${response#*'"message":'*\"} && why="status $http_status: ${why%%\"*}" ;; esac
  return 1
}

# answers_with HEADER HOST:PORT PATH
answers_with() { https_header=$1 && answers "$2" "$3"; }

# serves FILE HOST:PORT [NAME]: whether a fresh handshake shows the file's whole chain. In the baseline, any will do.
serves() {
  served=$(print_handshake "$2" "$https_seconds" ${3:+-servername "$3"} | only_certificates)
  why='no handshake'
  [ -n "$served" ] || return 1
  why="it shows another certificate${3:+ for $3}"
  [ -n "$is_baseline" ] || [ "$(only_certificates <"$root$1" | tr -d '\n')" = "$(echo "$served" | tr -d '\n')" ]
}

is_running() { find_component "$1" || { why='it is not running' && return 1; }; }

# api_is_ready HOST:PORT LOGIN…. An expired login would hide the answer, so it is used only where one is needed.
api_is_ready() {
  use_login none
  answers "$1" /readyz && return
  case $http_status in 401 | 403) use_login "$2" "$3" "$4" && answers "$1" /readyz ;; *) return 1 ;; esac
}

# api_reaches_kubelet HOST:PORT NODE. The API server reads its client pair when it next dials a kubelet, at most once a
# second. If the pair has changed, it then closes all its connections to kubelets, and that request fails. This one
# takes the failure: it asks for an upgrade, so that no open connection can serve it.
api_reaches_kubelet() {
  if [ -z "$is_baseline" ]; then
    [ $((now - activated_at)) -ge 2 ] || pause 1
    answers_with 'Connection: Upgrade' "$1" "/api/v1/nodes/$2/proxy/healthz"
  fi
  answers_with '' "$1" "/api/v1/nodes/$2/proxy/healthz"
}

# kubelet_reaches_api HOST:PORT NODE: whether the kubelet has renewed its Lease since it began. Both times are this node's.
kubelet_reaches_api() {
  why='it is not running'
  find_kubelet
  [ -n "$pid" ] && find_start_time "$pid" && answers "$1" "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/$2" || return 1
  renewed=$(echo "$response" | sed -n 's/.*"renewTime": *"\([0-9-]*\)T\([0-9:]*\).*/\1 \2/p' | tail -n 1)
  why='it has not renewed its Lease since it started'
  [ -n "$renewed" ] && [ "$(date -u -d "$renewed" +%s)" -ge "$started" ]
}

emit_api_readiness() { emit api "$(eval "$api_probe" && echo ready)"; }
