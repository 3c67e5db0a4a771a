# Reads the API server of a control plane. Nothing here writes.

ca_flag=--kubelet-certificate-authority
# Beside the manifests folder, not in it: the kubelet runs what it finds there.
old_manifest=${manifest%/*/*}/.kube-apiserver.certlet-old

# Sets $api_bundle, and $old_bundle to its backup.
find_api_bundles() {
  find_api_bundle
  old_bundle=${api_bundle%/*}/.kubelet-ca.crt.old
}

# Reads one argument a line, and prints the CA file that they name. The last one counts.
ca_file_among() { sed -n -e "s/^${ca_flag}=//p" -e "/^$ca_flag\$/{n;p;}" | tail -n 1; }

# Sets $api_pid, and $api_flag to the CA file that this process was started with.
find_api_server() {
  api_pid='' api_flag=''
  for folder in "$root"/proc/[0-9]*; do
    read_first_word "$folder/comm" && [ "$word" = kube-apiserver ] || continue
    # One in another network namespace is some pod's, not this node's.
    [ -n "$root" ] || [ "$folder/ns/net" -ef /proc/self/ns/net ] || continue
    api_pid=${folder##*/}
    api_flag=$({ tr '\0' '\n' <"$folder/cmdline" | ca_file_among; } 2>/dev/null)
    return 0
  done
  return 1
}

# Sets $started to the time at which a process began, in seconds since 1970.
find_start() {
  started=
  read_first_word "$root/proc/$1/stat" || return 1
  # shellcheck disable=SC2086
  set -- ${rest##*) }
  started=$(($(sed -n 's/^btime //p' "$root/proc/stat") + ${20:-0} / 100))
}

# fetch HOST:PORT PATH, with the API server's certificate for kubelets, which may also use nodes/proxy.
# Sets $answer to the whole response, and succeeds on status 200. The peer is this machine, and is not verified.
fetch() {
  if has_command curl; then
    answer=$(curl -q -gisk --http1.1 --noproxy '*' -m 10 --cert "$root$client_cert" --key "$root$client_key" "https://$1$2")
  else
    answer=$(printf 'GET %s HTTP/1.0\r\nHost: %s\r\n\r\n' "$2" "$1" |
      timeout 10 openssl s_client -quiet -connect "$1" -cert "$root$client_cert" -key "$root$client_key" 2>/dev/null)
  fi
  case $answer in HTTP/1.?' 200'*) ;; *) return 1 ;; esac
}

ask_api_server() {
  if fetch "$api_address" "$path"; then section ok; fi
  emit answer "$answer"
}

emit_manifest() {
  if [ -L "$manifest" ] || [ "$(wc -c <"$manifest")" -gt "$max_bytes" ]; then
    section odd-manifest
  else
    read_file "$manifest"
    emit manifest "$text"
  fi
  # The kubelet runs every file here but dotfiles, whatever its name ends in.
  for file in "${manifest%/*}"/*; do
    [ "$file" != "$manifest" ] && [ -f "$file" ] || continue
    # A load balancer's pod may use the name too, for a port.
    grep -Eq -e '--(etcd-servers|client-ca-file)' "$file" || continue
    if grep -Eq "name\"?: *[\"']?kube-apiserver([\"',[:space:]]|\$)" "$file"; then emit rival "${file#"$root"}"; fi
  done
}

inspect_api_server() {
  check_format
  [ ! -d "${manifest%/*}" ] || [ -x "${manifest%/*}" ] || fail cannot-read /etc/kubernetes/manifests
  await_lock
  [ -e "$manifest" ] || return 0
  [ -r "$manifest" ] || fail cannot-read "${manifest#"$root"}"
  emit_manifest
  find_api_bundle
  emit bundle-path "${api_bundle#"$root"}"
  emit_certificates bundle "$api_bundle"
  emit bundle-written "$(date -r "$api_bundle" +%s 2>/dev/null)"
  if read_file "$old_manifest"; then emit backup-manifest "$text"; fi
  if read_file "$store/api-server-flag"; then emit replaced-flag "$text"; fi
  if find_api_server && find_start "$api_pid"; then
    emit running-flag "$api_flag"
    emit started "$started"
  fi
  if has_command curl || { has_command openssl && has_command timeout; }; then section can-fetch; fi
}

read_ca_file() { emit_certificates certificates "$root$ca_file"; }

# Whom this node's API server believes, however it is started. One that is down counts by its manifest.
inspect_kubelet_trust() {
  [ ! -d "${manifest%/*}" ] || [ -x "${manifest%/*}" ] || fail cannot-read /etc/kubernetes/manifests
  emit_ca_files
  ca_file_root=$root
  if find_api_server && find_start "$api_pid"; then
    emit started "$started"
    # The flag's path is the container's.
    [ ! -e "$root/proc/$api_pid/root$api_flag" ] || ca_file_root=$root/proc/$api_pid/root
  elif [ -e "$manifest" ]; then
    [ -r "$manifest" ] || fail cannot-read "${manifest#"$root"}"
    api_flag=$(sed 's/#.*//' "$manifest" | tr -s "\"',[:space:]" '\n' | grep -vx -e - | ca_file_among)
  else
    return 0
  fi
  emit ca-file "$api_flag"
  [ -n "$api_flag" ] || return 0
  emit_certificates trusted "$ca_file_root$api_flag"
  emit written "$(date -r "$ca_file_root$api_flag" +%s 2>/dev/null)"
  [ "$root$api_flag" != "$api_bundle" ] || section is-bundle
}
