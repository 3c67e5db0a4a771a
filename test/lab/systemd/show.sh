# shellcheck shell=sh disable=SC2154
# `systemctl show`. As in systemd, the order is fixed, and an empty property appears only if it was asked for.

asked() { case ${wanted:-,$1}, in *,"$1",*) ;; *) return 1 ;; esac }

property() {
  asked "$1" && [ -n "$wanted$2" ] || return 0
  if [ -n "$values_only" ]; then printf '%s\n' "$2"; else printf '%s=%s\n' "$1" "$2"; fi
}

show() {
  if running; then active=active sub=running; else active=inactive sub=dead pid=0; fi
  property Type "$type"
  property MainPID "$pid"
  property Environment "$shown_environment"
  [ -z "$environment_files" ] || printf '%s\n' "$environment_files" | while read -r file; do
    case $file in -*) optional=yes ;; *) optional=no ;; esac
    property EnvironmentFiles "${file#-} (ignore_errors=$optional)"
  done
  property UnsetEnvironment "$unset_environment"
  property KillMode "$kill_mode"
  property Id "$unit.service"
  property Requires "$requires"
  property BindsTo "$binds_to"
  property PartOf "$part_of"
  property LoadState "$load_state"
  property ActiveState $active
  property SubState $sub
  property FragmentPath "$fragment"
  property DropInPaths "$drop_ins"
  asked NeedDaemonReload || return 0
  if needs_reload; then property NeedDaemonReload yes; else property NeedDaemonReload no; fi
}
