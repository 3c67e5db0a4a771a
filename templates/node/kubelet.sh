# Reads how the kubelet runs. Nothing here writes.

# Sets $pid to the kubelet's process, if it runs.
find_kubelet() {
  pid=$(systemctl show kubelet -p MainPID 2>/dev/null)
  pid=${pid#MainPID=}
  case $pid in 0 | *[!0-9]*) pid= ;; esac
  if [ -n "$pid" ]; then
    read_first_word "$root/proc/$pid/comm"
    emit_distribution_of "$word"
    return 0
  fi
  # Another init system, or a distribution. What runs in another network namespace, as in kind or k3d, is not this node's.
  for folder in "$root"/proc/[0-9]*; do
    read_first_word "$folder/comm" || continue
    case $word in kubelet | kubelite | k3s* | rke2* | k0s*) ;; *) continue ;; esac
    [ ! -L "$folder/ns/net" ] || [ "$folder/ns/net" -ef /proc/self/ns/net ] || continue
    if [ "$word" = kubelet ]; then pid=${folder##*/}; else emit_distribution_of "$word"; fi
  done
  without_unit=1
}

# emit_distribution_of NAME, of a process or a unit.
emit_distribution_of() {
  case $1 in
    k3s*) emit distribution k3s ;;
    rke2*) emit distribution RKE2 ;;
    k0s*) emit distribution k0s ;;
    *kubelite) emit distribution MicroK8s ;;
  esac
}

# A distribution that is stopped counts only on a machine that has no kubelet unit to start in its place.
emit_distribution_units() {
  case $(systemctl show kubelet -p LoadState 2>/dev/null) in
    *=loaded*) sign='MainPID=[1-9]' ;;
    *=*) sign=LoadState=loaded ;;
    *) return ;;
  esac
  for name in k3s k3s-agent rke2-server rke2-agent k0sworker k0scontroller snap.microk8s.daemon-kubelite; do
    # shellcheck disable=SC2254
    case $(systemctl show "$name" -p MainPID -p LoadState 2>/dev/null) in *$sign*) emit_distribution_of "$name" && return ;; esac
  done
}

emit_modified() {
  [ -f "$root$1" ] || return 1
  emit modified "$(date -r "$root$1" +%s 2>/dev/null) $1"
  dated=1
}

# resolve_path PATH [FOLDER]: sets $resolved. Without a folder, a relative path starts at the kubelet's working directory.
resolve_path() {
  case $1 in '' | /*) resolved=$1 ;; *) resolved=${2-$(readlink "$root/proc/$pid/cwd")} && resolved=${resolved%/}/$1 ;; esac
}

# find_flag NAME: sets $flag to its last value, and $resolved to the path that this stands for.
find_flag() {
  flag=$newline$arguments$newline
  # shellcheck disable=SC2295
  case $flag in *"$newline"--$1[="$newline"]*) flag=${flag##*"$newline"--$1[="$newline"]} ;; *) flag= ;; esac
  flag=${flag%%"$newline"*}
  resolve_path "$flag"
}

find_kubeconfig() {
  find_flag kubeconfig
  resolved=${resolved:-/etc/kubernetes/kubelet.conf}
}

emit_config() {
  configs=$configs$1$newline
  emit config-path "$1"
  section config
  [ ! -f "$root$1" ] || cat "$root$1"
}

# As the kubelet walks the folder: into hidden subfolders too, and through no link to one.
emit_drop_ins() {
  for entry in "$root$1"/* "$root$1"/.[!.]* "$root$1"/..?*; do
    if [ -d "$entry" ] && [ ! -L "$entry" ]; then
      emit_drop_ins "${entry#"$root"}"
    else
      case $entry in *.conf) emit_config "${entry#"$root"}" ;; esac
    fi
  done
}

# emit_if_replaced PID BINARY
emit_if_replaced() {
  case $(readlink "$root/proc/$1/exe"):$2 in
    *' (deleted):'*) section binary-replaced ;;
    *:/*) [ ! -e "$root$2" ] || [ "$root$2" -ef "$root/proc/$1/exe" ] || section binary-replaced ;;
  esac
}

# For a stopped kubelet: certlet's flag in KUBELET_EXTRA_ARGS, with which it will start.
emit_own_flag() {
  for file in /etc/default/kubelet /etc/sysconfig/kubelet; do
    read_file "$root$file" || continue
    case $text in *'# certlet added '*--rotate-server-certificates=*) text=${text##*--rotate-server-certificates=} ;; *) continue ;; esac
    emit own-flag "--rotate-server-certificates=${text%%[!a-z]*}"
  done
}

# Sets $pid, and $arguments to the process's command line, a word a line.
find_kubelet_arguments() {
  arguments=
  find_kubelet
  [ -z "$pid" ] || arguments=$(tr '\0' '\n' <"$root/proc/$pid/cmdline") 2>/dev/null
}

# The flags and the configuration, which a status needs too.
emit_kubelet_settings() {
  configs='' without_unit=''
  find_kubelet_arguments
  if [ -n "$pid" ]; then emit arguments "$arguments"; else emit_own_flag; fi
  find_flag config
  config=${resolved:-/var/lib/kubelet/config.yaml}
  emit_config "$config"
  find_flag 'config[-_]dir'
  config_dir=$resolved
  [ -z "$config_dir" ] || [ -L "$root$config_dir" ] || emit_drop_ins "${config_dir%/}"
}

# The rest of what a change needs. Call emit_kubelet_settings first.
emit_kubelet() {
  dated=
  emit pid "$pid"
  [ -z "$without_unit" ] || emit_distribution_units
  if [ -n "$pid" ] && read_first_word "$root/proc/$pid/comm" && [ "$word" = kubelet ]; then
    # The process's own binary, which an upgrade may already have replaced on the disk.
    section version
    "$root/proc/$pid/exe" --version 2>/dev/null
    emit_if_replaced "$pid" "${arguments%%"$newline"*}"
  fi
  while IFS= read -r file; do emit_modified "$file"; done <<END
$configs/var/lib/kubelet/kubeadm-flags.env
/etc/default/kubelet
/etc/sysconfig/kubelet
END
  if [ -n "$pid" ] && [ -n "$dated" ] && read_file "$root/proc/$pid/stat"; then
    emit process-stat "$text"
    section boot-time
    grep '^btime' "$root/proc/stat"
  fi
  if read_first_word "$root/proc/sys/kernel/hostname"; then emit hostname "$word"; fi
  emit_start_files
}
