# shellcheck shell=sh disable=SC2034,SC2154
# Finds a unit's files, and keeps its definition from its first start until the next daemon-reload.
# /lib/systemd/system is the real machine's, so it is not searched.
loaded=/run/systemd/loaded

# Prints the unit's file, then its drop-ins by name. Of two with one name, the first folder's counts.
unit_files() {
  for file in /etc/systemd/system/$unit.service /run/systemd/system/$unit.service ''; do
    [ ! -e "$file" ] || break
  done
  [ -n "$file" ] || return 0
  echo "$file"
  for file in /etc/systemd/system/"$unit".service.d/*.conf /run/systemd/system/"$unit".service.d/*.conf \
    /etc/systemd/system/service.d/*.conf; do
    [ ! -e "$file" ] || echo "${file##*/}/$file"
  done | sort -sut / -k 1,1 | cut -d / -f 2-
}

unit_text() {
  gap=''
  unit_files | while read -r file; do
    printf '%b# %s\n' "$gap" "$file" && awk 1 "$file"
    gap='\n'
  done
}

# Prints the unit as it is on disk, as shell assignments.
define() {
  echo "checksum='$(unit_text | cksum)'"
  unit_files | awk -f "$manager/quote.awk" -f "$manager/unit.awk"
}

load() {
  # shellcheck disable=SC1090
  if [ -e "$loaded/$unit" ]; then . "$loaded/$unit"; else eval "$(define)"; fi
}

keep_loaded() { define >"$loaded/.$unit.$$" && mv "$loaded/.$unit.$$" "$loaded/$unit"; }

reload() {
  for unit in "$loaded"/*; do
    unit=${unit##*/}
    [ "$unit" = '*' ] || keep_loaded
  done
}

needs_reload() { [ "$checksum" != "$(unit_text | cksum)" ]; }

# Prints the loaded units that stop and restart with this one.
dependents() (
  target=$unit.service
  for unit in "$loaded"/*; do
    unit=${unit##*/}
    load
    case " $requires $binds_to $part_of " in *" $target "*) if running; then echo "$unit"; fi ;; esac
  done
)
