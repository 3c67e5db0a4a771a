# Reads how the kubelet runs. Nothing here writes.

find_kubelet() {
  pid=$(systemctl show kubelet -p MainPID 2>/dev/null)
  pid=${pid#MainPID=}
  case $pid in '' | 0 | *[!0-9]*) pid= ;; *) return ;; esac
  for distribution in k3s:var/lib/rancher/k3s/agent RKE2:var/lib/rancher/rke2/agent k0s:var/lib/k0s/kubelet \
    MicroK8s:var/snap/microk8s/current; do
    [ ! -e "$root/${distribution#*:}" ] || say distribution "${distribution%%:*}"
  done
  [ -n "$socket" ] || return 0
  # Another init system. A kubelet in another network namespace, as in kind, is not this node's.
  for folder in "$root"/proc/[0-9]*; do
    if load_word "$folder/comm" && [ "$word" = kubelet ] && [ "$folder/ns/net" -ef /proc/self/ns/net ]; then
      pid=${folder##*/}
    fi
  done
}

say_modified() {
  [ -f "$root$1" ] || return 1
  say modified "$(date -r "$root$1" +%s 2>/dev/null) $1"
  dated=1
}

say_config() {
  say_modified "$1" || return 0
  section config
  cat "$root$1"
}

say_process() {
  arguments=$(tr '\0' '\n' <"$root/proc/$pid/cmdline") 2>/dev/null
  say arguments "$arguments"
  last=
  while IFS= read -r argument; do
    case $last in --config | --config-dir) argument=$last=$argument ;; esac
    case $argument in
      --config=*) config=${argument#*=} ;;
      --config-dir=*) config_dir=${argument#*=} ;;
    esac
    last=$argument
  done <<END
$arguments
END
  load_word "$root/proc/$pid/comm" && [ "$word" = kubelet ] || return 0
  # The process's own binary, which an upgrade may already have replaced on the disk.
  section version
  "$root/proc/$pid/exe" --version 2>/dev/null
  say_if_replaced "$pid" "${arguments%%"$newline"*}"
}

# say_if_replaced PID BINARY
say_if_replaced() {
  case $(readlink "$root/proc/$1/exe"):$2 in
    *' (deleted):'*) section binary-replaced ;;
    *:/*) [ ! -e "$root$2" ] || [ "$root$2" -ef "$root/proc/$1/exe" ] || section binary-replaced ;;
  esac
}

# With no process to ask, certlet's flag in KUBELET_EXTRA_ARGS is what the next one will go by.
say_own_flag() {
  for file in /etc/default/kubelet /etc/sysconfig/kubelet; do
    load "$root$file" || continue
    case $text in *'# certlet added '*--rotate-server-certificates=*) text=${text##*--rotate-server-certificates=} ;; *) continue ;; esac
    say own-flag "--rotate-server-certificates=${text%%[!a-z]*}"
  done
}

say_kubelet() {
  config=/var/lib/kubelet/config.yaml config_dir='' dated=''
  find_kubelet
  if [ -n "$pid" ]; then say_process; else say_own_flag; fi
  say_config "$config"
  if [ -n "$config_dir" ]; then
    for file in "$root$config_dir"/*.conf; do say_config "${file#"$root"}"; done
  fi
  for file in /var/lib/kubelet/kubeadm-flags.env /etc/default/kubelet /etc/sysconfig/kubelet; do say_modified "$file"; done
  if [ -n "$pid" ] && [ -n "$dated" ] && load "$root/proc/$pid/stat"; then
    say process-stat "$text"
    section boot-time
    grep '^btime' "$root/proc/stat"
  fi
  if load_word "$root/proc/sys/kernel/hostname"; then say hostname "$word"; fi
}
