# Reads where the kubelet gets its certificate from, and what could change that. Nothing here writes.

# In octal, so that every byte of a file that people wrote survives the journey.
dump_octal() {
  if [ ! -e "$1" ]; then
    echo absent
  elif [ ! -f "$1" ] || [ "$(wc -c <"$1")" -gt "$max_bytes" ]; then
    echo odd
  else
    od -v -b "$1" || echo odd
  fi
}

inspect_mode() {
  inspect
  emit socket "$socket"
  transaction_status kubelet
  emit_certificates requested "$pki/kubelet-server-current.pem"
  section unit
  systemctl cat kubelet 2>/dev/null | grep -E '^[[:space:]]*(EnvironmentFile|Environment.*KUBELET_EXTRA_ARGS=)'
  if [ -n "$pid" ]; then
    section inherited
    { tr '\0' '\n' <"$root/proc/$pid/environ" | sed -n 's/^KUBELET_EXTRA_ARGS=//p'; } 2>/dev/null
  fi
  for file in /etc/default/kubelet /etc/sysconfig/kubelet; do
    emit "$file" "$(dump_octal "$root$file")"
    [ -L "$root$file" ] || continue
    target=$(readlink -f "$root$file") || fail cannot-read "$file"
    emit "$file target" "${target#"$root"}"
  done
  if [ -L "$root$config" ] && target=$(readlink -f "$root$config"); then emit config-target "${target#"$root"}"; fi
  if [ -d "$root/etc/sysconfig" ] && [ ! -e "$root/etc/debian_version" ]; then section rpm; fi
}
