# Reads the API server of a control plane. Nothing here writes.

ca_flag=--kubelet-certificate-authority

# Reads one argument a line, and prints the CA file that they name. The last one counts.
last_ca_file() { sed -n -e "s/^${ca_flag}=//p" -e "/^$ca_flag\$/{n;p;}" | tail -n 1; }

# Sets $api_pid, and $api_ca_file to the CA file that this process was started with.
find_api_server() {
  api_pid='' api_ca_file=''
  find_host_process kube-apiserver || return 1
  api_pid=$host_pid
  api_ca_file=$({ tr '\0' '\n' <"$root/proc/$api_pid/cmdline" | last_ca_file; } 2>/dev/null)
  return 0
}

# The login is the API server's client certificate for kubelets, which may also use nodes/proxy.
query_api_server() {
  if https_get "$api_address" "$path"; then section ok; fi
  emit response "$response"
}

emit_manifest() {
  if [ -L "$manifest" ] || [ "$(wc -c <"$manifest")" -gt "$max_bytes" ]; then
    section odd-manifest
  else
    read_file "$manifest"
    emit manifest "$text"
  fi
  emit_static_pods /etc/kubernetes/manifests
}

require_manifests_folder() { [ ! -d "${manifest%/*}" ] || [ -x "${manifest%/*}" ] || fail cannot-read /etc/kubernetes/manifests; }

inspect_api_server() {
  check_format
  require_manifests_folder
  await_lock
  [ -e "$manifest" ] || return 0
  [ -r "$manifest" ] || fail cannot-read "${manifest#"$root"}"
  emit_manifest
  find_api_bundle
  emit bundle-path "${api_bundle#"$root"}"
  emit_certificates bundle "$api_bundle"
  emit bundle-written "$(date -r "$api_bundle" +%s 2>/dev/null)"
  if read_file "$root$manifest_backup"; then emit backup-manifest "$text"; fi
  transaction_status api-server
  if read_file "$store/api-server-flag"; then emit replaced-flag "$text"; fi
  if find_api_server && find_start_time "$api_pid"; then
    emit running-flag "$api_ca_file"
    emit started "$started"
  fi
  if has_https_client; then section can-fetch; fi
}

read_ca_file() { emit_certificates certificates "$root$ca_file"; }

# Which CAs this node's API server trusts, however it is started. For one that is down, its manifest decides.
inspect_kubelet_trust() {
  require_manifests_folder
  emit_ca_files
  ca_file_root=$root
  if find_api_server && find_start_time "$api_pid"; then
    emit started "$started"
    # The flag names a path inside the container.
    [ ! -e "$root/proc/$api_pid/root$api_ca_file" ] || ca_file_root=$root/proc/$api_pid/root
  elif [ -e "$manifest" ]; then
    [ -r "$manifest" ] || fail cannot-read "${manifest#"$root"}"
    api_ca_file=$(sed 's/#.*//' "$manifest" | tr -s "\"',[:space:]" '\n' | grep -vx -e - | last_ca_file)
  else
    return 0
  fi
  emit ca-file "$api_ca_file"
  [ -n "$api_ca_file" ] || return 0
  emit_certificates trusted "$ca_file_root$api_ca_file"
  emit written "$(date -r "$ca_file_root$api_ca_file" +%s 2>/dev/null)"
  [ "$root$api_ca_file" != "$api_bundle" ] || section is-bundle
}
