# Reads certificates, and the public halves of their keys. Nothing here writes, and no private key is printed.

tab='	'

# emit_dates LABEL PATH: when the file was written, and when the link to it was made.
emit_dates() {
  section "$1 modified"
  date -r "$root$2" +%s 2>/dev/null
  [ -L "$root$2" ] || return 0
  section "$1 linked"
  stat -c %Y "$root$2" 2>/dev/null
}

# emit_login LABEL KUBECONFIG: what emit_kubeconfig reports, with the dates and every key.
emit_login() {
  emit_kubeconfig "$1" "$2"
  [ -n "$masked" ] || return 0
  emit_dates "$1" "$2"
  case $masked in *"${newline}client-certificate "*) ;; *) return 0 ;; esac
  certificate_file=
  while read -r field id value; do
    case $field in client-certificate | client-key) resolve_path "$value" "${2%/*}" ;; *) continue ;; esac
    if [ "$field" = client-certificate ]; then
      certificate_file=$resolved
      emit_dates "$1 $id" "$resolved"
    elif [ "$resolved" = "$certificate_file" ] && [ -f "$root$resolved" ]; then
      emit_public_key "$1 $id public-key" "$root$resolved"
    fi
  done <<END
$masked
END
}

# The node's facts, and all that is read of a worker.
inspect_kubelet_login() {
  inspect
  find_kubeconfig
  emit_login kubelet-login "$resolved"
  if [ -n "$pid" ] && find_start_time "$pid"; then emit kubelet-started "$started"; fi
  ! emit_file joined-ca "$api_pki_dir/ca.crt" || emit_certificates 'joined-ca certificates' "$root$api_pki_dir/ca.crt"
  emit_kubeconfig usual-bootstrap /etc/kubernetes/bootstrap-kubelet.conf
  emit_real_paths
}

# Kubespray links one folder to another, and a file with two names must be edited once.
emit_real_paths() (for_each_line emit_real_path "$reported_files")

emit_real_path() {
  [ -f "$root$1" ] || return 0
  if [ -L "$root$1" ]; then real=$(readlink -f "$root$1"); else cd -P "$root${1%/*}/" && real=${PWD%/}/${1##*/}; fi 2>/dev/null || return 0
  [ "$real" = "$root$1" ] || emit "real-path $1" "${real#"$root"}"
}

emit_certificate_file() {
  emit_file "certificate $1" "$1" || return 0
  emit_certificates "certificate $1 certificates" "$root$1"
  emit_dates "certificate $1" "$1"
}

emit_key_file() { ! emit_file "key $1" "$1" || emit_public_key "key $1 public-key" "$root$1"; }

emit_kubeconfig_file() { emit_login "kubeconfig $1" "$1"; }

# A container mounts that one file, and keeps it when the host's is replaced.
# The argument is its path under /proc/PID/root, a tab, and the host's path.
emit_mounted_kubeconfig() {
  mounted=${1%%"$tab"*}
  [ ! -f "$root$mounted" ] || [ "$root$mounted" -ef "$root${1#*"$tab"}" ] || emit_kubeconfig_file "$mounted"
}

# for_each_line FUNCTION LINES
for_each_line() {
  while IFS= read -r item; do [ -z "$item" ] || "$1" "$item" </dev/null; done <<END
$2
END
}

emit_listed_files() {
  for_each_line emit_certificate_file "$certificate_files"
  for_each_line emit_key_file "$key_files"
  for_each_line emit_kubeconfig_file "$kubeconfigs"
  for_each_line emit_mounted_kubeconfig "$mounted_kubeconfigs"
  emit_real_paths
  emit_kept_files
}

# append_handshake NAME HOST:PORT [OPTION…] copies its input, and then adds what was served.
# In a pipeline the handshakes run side by side, and their sections cannot mix.
append_handshake() {
  label=$1 target=$2
  shift 2
  served=
  if [ -n "$target" ] && has_command openssl; then served=$(print_handshake "$target" "$handshake_seconds" "$@"); fi
  cat
  section "served $label"
  printf '%s\n' "$served" | only_certificates
}

inspect_files() {
  emit_listed_files |
    append_handshake apiserver "$api_address" |
    append_handshake loopback "$api_address" -servername "$loopback_name" |
    append_handshake etcd-server "$etcd_address" |
    append_handshake etcd-peer "$etcd_peer_address"
}
