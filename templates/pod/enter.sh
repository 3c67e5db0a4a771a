# shellcheck shell=sh
# A node pod's command. It leaves the container's files for the host's, and runs the script that is its first argument.

# The token and the working folder stay within reach through these descriptors, so no path is made on the host.
exec 8</certlet 9</dev/shm
set -- /bin/sh -c "$1" certlet-pod /proc/self/fd/8 /proc/self/fd/9

# The parent is the container runtime. It counts as the host only if it has the very files that the volume shows.
parent_is_host() {
  [ "$PPID" -gt 1 ] || return 1
  # shellcheck disable=SC3013
  for folder in . etc run var/lib; do [ "/proc/$PPID/root/$folder" -ef "/host/$folder" ] || return 1; done
}

# In a chroot the mounts are a copy. A kubelet that is started there, by any means but systemd, cannot mount volumes.
if parent_is_host && chroot /host nsenter -t "$PPID" -m /bin/sh -c : 2>/dev/null; then
  exec chroot /host nsenter -t "$PPID" -m "$@"
fi
exec chroot /host "$@"
