# Reads the files that a kubelet needs only at its start. It runs on without them, and fails at its next restart. Nothing here writes.
# Uses: kubeconfig

# emit_named KEY VALUE [FOLDER]. It reports on every value of a setting; kubelet-settings.ts decides which one counts.
emit_named() {
  case $1:$2 in
    containerRuntimeEndpoint:unix:///*) emit_if_missing "$1 $2" "${2#unix://}" ;;
    clientCAFile:?*)
      resolve_path "$2" ${3+"$3"}
      ! emit_file "$1 $2" "$resolved" || emit_certificates "$1 $2 certificates" "$root$resolved"
      ;;
  esac
}

# emit_named_in FILE [FOLDER]
emit_named_in() {
  while read -r setting || [ -n "$setting" ]; do
    for key in clientCAFile containerRuntimeEndpoint; do
      case $setting in *"$key"*:*) value=${setting#*"$key"*:} ;; *) continue ;; esac
      value=${value#"${value%%[!\"\'[:space:]]*}"}
      emit_named "$key" "${value%%[\"\',\}[:space:]]*}" ${2+"$2"}
    done
  done <"$root$1"
}

emit_start_files() {
  # In a container, a kubelet's paths are not this shell's.
  if [ -n "$pid" ] && [ -e "$root/proc/$pid/root" ] && [ ! "$root/proc/$pid/root" -ef / ]; then return 0; fi
  binary=${arguments%%"$newline"*}
  case $binary in /*) ! emit_file binary "$binary" || [ -x "$root$binary" ] || emit 'binary fault' not-executable ;; esac
  [ -z "$config_dir" ] || emit_if_missing config-dir "$config_dir"
  while IFS= read -r file; do
    [ -n "$file" ] && emit_file "config $file" "$file" || continue
    if [ "$file" = "$config" ]; then emit_named_in "$file" "${file%/*}/"; else emit_named_in "$file"; fi
  done <<END
$configs
END
  find_flag 'client[-_]ca[-_]file'
  emit_named clientCAFile "$flag"
  find_flag 'container[-_]runtime[-_]endpoint'
  emit_named containerRuntimeEndpoint "$flag"
  find_kubeconfig
  emit_kubeconfig kubeconfig "$resolved"
  find_flag 'bootstrap[-_]kubeconfig'
  [ -z "$resolved" ] || emit_kubeconfig bootstrap "$resolved"
  find_flag 'cert[-_]dir'
  file=${resolved:-/var/lib/kubelet/pki}/kubelet-client-current.pem
  ! emit_file renewed "$file" || emit_certificates 'renewed certificates' "$root$file"
  if read_file "$root/proc/swaps"; then emit swaps "${text#*"$newline"}"; fi
}
