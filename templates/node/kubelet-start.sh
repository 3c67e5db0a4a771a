# Reads what a kubelet needs only when it starts, and so runs on without. Nothing here writes.
# Uses: kubelet kubeconfig

# emit_file LABEL PATH. Fails if there is nothing to read.
emit_file() {
  emit "$1 path" "$2"
  if [ "$root$2" -ef "$pki/kubelet.crt" ] || [ "$root$2" -ef "$pki/kubelet.key" ]; then section "$1 serving-pair"; fi
  if [ -f "$root$2" ] && [ -s "$root$2" ]; then
    [ -r "$root$2" ]
    return
  fi
  if [ -f "$root$2" ]; then emit "$1 fault" empty; elif [ -d "$root$2" ]; then emit "$1 fault" folder; else emit_if_missing "$@"; fi
  return 1
}

emit_if_missing() {
  emit "$1 path" "$2"
  [ ! -e "$root$2" ] || return 0
  if [ -L "$root$2" ]; then emit "$1 fault" dangling; else emit "$1 fault" missing; fi
}

emit_certificates_in() {
  section "$1 certificates"
  only_certificates <"$root$2"
}

# emit_named KEY VALUE [FOLDER]. Every value that a setting is given is looked at; which one counts is decided elsewhere.
emit_named() {
  case $1:$2 in
    containerRuntimeEndpoint:unix:///*) emit_if_missing "$1 $2" "${2#unix://}" ;;
    clientCAFile:?*)
      resolve_path "$2" ${3+"$3"}
      ! emit_file "$1 $2" "$resolved" || emit_certificates_in "$1 $2" "$resolved"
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
  ! emit_file renewed "$file" || emit_certificates_in renewed "$file"
  if read_file "$root/proc/swaps"; then emit swaps "${text#*"$newline"}"; fi
}
