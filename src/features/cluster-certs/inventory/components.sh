# Reads how a control plane's components are started. components.ts decides what that means. Nothing here writes.

# Passes the variables of etcd and etcdctl that hold a name, a path or a URL. Others may hold a password.
only_etcd_settings() {
  grep -E '^[[:space:]]*(ETCD_([A-Z_]*_(FILE|URLS|CERT_AUTH)|NAME|INITIAL_CLUSTER)|ETCDCTL_(CERT|KEY)) *='
}

# emit_process PID
emit_process() {
  find_start_time "$1" || return 0
  emit process "$1"
  emit "$1 started" "$started"
  # The real user, which a setuid program keeps.
  while read -r field uid _; do [ "$field" != Uid: ] || emit "$1 uid" "$uid"; done <"$root/proc/$1/status"
  section "$1 arguments"
  tr '\0' '\n' <"$root/proc/$1/cmdline"
  if read_file "$root/proc/$1/cgroup"; then emit "$1 cgroup" "$text"; fi
}

# The kernel cuts a process's name to 15 characters.
emit_processes() {
  for folder in "$root"/proc/[0-9]*; do
    read_first_word "$folder/comm" || continue
    case $word in kube-apiserver | kube-controller* | kube-scheduler | etcd) program=$word ;; *) continue ;; esac
    is_host_process "$folder" || continue
    emit_process "${folder##*/}"
    [ "$program" = etcd ] || continue
    section "${folder##*/} environment"
    tr '\0' '\n' <"$folder/environ" | only_etcd_settings
  done 2>/dev/null
}

# Sets $manifests_folder. Call emit_kubelet_settings first.
find_manifests_folder() {
  find_flag 'pod[-_]manifest[-_]path'
  manifests_folder=$resolved
  if [ -z "$manifests_folder" ] && [ -f "$root$config" ]; then
    manifests_folder=$(sed -n "s|^[^#]*staticPodPath\"*: *[\"']*\\(/[^\"',}[:space:]]*\\).*|\\1|p" "$root$config")
  fi
  manifests_folder=${manifests_folder:-/etc/kubernetes/manifests}
}

# What etcd will start with, if it is a unit. Later settings override earlier ones.
emit_etcd_unit() {
  properties=$(systemctl show -p LoadState -p ExecStart -p Environment -p EnvironmentFiles etcd 2>/dev/null)
  case $properties in *LoadState=loaded*) ;; *) return 0 ;; esac
  section 'unit arguments'
  echo "$properties" | sed -n 's/^ExecStart=.*argv\[\]=\([^;]*\).*/\1/p' | tr -s ' ' '\n'
  section 'unit environment'
  echo "$properties" | sed -n 's/^Environment=//p' | tr ' ' '\n' | only_etcd_settings
  echo "$properties" | sed -n 's/^EnvironmentFiles\{0,1\}=\(.*\) (ignore_errors.*/\1/p' | while IFS= read -r file; do
    [ ! -f "$root$file" ] || only_etcd_settings <"$root$file"
  done
}

# The same settings from the file that --config-file names, with the two sections that hold them.
read_etcd_config() {
  emit_file config "$config_file" || return 0
  section settings
  grep -E '^ *([a-z-]*-(file|urls|cert-auth|transport-security)|name|initial-cluster) *:' "$root$config_file"
}

inspect_components() {
  inspect_kubelet_login
  emit_processes
  find_manifests_folder
  emit_static_pods "$manifests_folder"
  [ -f "$root$manifests_folder/etcd.yaml" ] || emit_etcd_unit
}
