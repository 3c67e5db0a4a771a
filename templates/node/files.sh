# The files of a transaction. A list has a line for each: its type, path, backup and draft, with tabs between.
# Each type has five functions: stage, switch, guard, restore and finish. pair.sh and group.sh add further types.
# A backup is a second link to the file or the file renamed, so restoring it needs no free space.

tab='	'

# Takes the first line off $file_list, and sets the other $file_ variables. Fails at the end of the list.
next_file() {
  [ -n "$file_list" ] || return 1
  file_entry=${file_list%%"$newline"*} file_list=${file_list#*"$newline"} file_number=$((file_number + 1))
  file_type=${file_entry%%"$tab"*} file_entry=${file_entry#*"$tab"}
  file_path=${file_entry%%"$tab"*} file_entry=${file_entry#*"$tab"}
  file_backup=${file_entry%%"$tab"*} file_draft=${file_entry#*"$tab"} file_folder=${file_path%/*}
  case $file_type in replace | link) locate_member ;; esac
}

# for_each_file STEP calls STEP_TYPE for each of $files, until one fails.
for_each_file() {
  file_list=$files file_number=0
  while next_file; do "$1_$file_type" || return 1; done
}

remove_backups() {
  file_list=$1 file_number=0
  while next_file; do
    case $file_type in
      replace | link) remove_work_folders ;;
      write | remove) rm -f "$root$file_backup" "$root$file_draft" ;;
    esac || return 1
  done
}

# with_listed LIST COMMAND… runs the command with further arguments from a list that has one a line.
with_listed() {
  listed=$1
  shift
  set -f
  IFS=$newline
  # shellcheck disable=SC2086
  set -- "$@" $listed
  unset IFS
  set +f
  "$@"
}

sync_listed() { with_listed "$1" sync_files; }

# file_has PATH FORMAT: whether the file holds exactly what printf makes of FORMAT.
# shellcheck disable=SC2059
file_has() { [ -f "$root$1" ] && [ "$(od -v -b <"$root$1")" = "$(printf "$2" | od -v -b)" ]; }

file_is_absent() { [ ! -e "$root$1" ]; }

# The parameters of a write end in its number. A secret comes as it is, and other content as a format for printf.
read_write_parameters() {
  for name in content size umask keep_date keep_if_edited; do eval "file_$name=\${${name}_$file_number-}"; done
}

write_draft() (
  umask "${file_umask:-022}"
  # Not every shell has printf built in, and a secret must stay out of the list of processes.
  # shellcheck disable=SC2059
  if [ -n "$file_size" ]; then printf "$file_content"; else echo "${file_content%?}"; fi >"$root$file_draft"
)

stage_write() {
  read_write_parameters
  rm -f "$root$file_draft" "$root$file_backup" && mkdir -p "$root$file_folder" || return 1
  if path_exists "$root$file_path"; then
    # This also shows that the backup is on the same file system, where mv is one step.
    ln "$root$file_path" "$root$file_backup" || return 1
    [ -n "$file_umask" ] || cp -p "$root$file_path" "$root$file_draft" || return 1
  else
    save created "$created $file_number" || return 1
  fi
  # Not every shell reports a short write.
  write_draft && [ "$(wc -c <"$root$file_draft")" -eq "${file_size:-${#file_content}}" ] || return 1
  if [ -n "$file_keep_date" ]; then
    touch -r "$root$file_backup" "$root$file_draft" 2>/dev/null || touch -t 200001020000 "$root$file_draft"
  fi
  to_sync=$to_sync$root$file_draft$newline
}

switch_write() { mv -f "$root$file_draft" "$root$file_path" && sync_files "$root$file_folder"; }

guard_write() {
  read_write_parameters
  [ -z "$file_keep_if_edited" ] || file_has "$file_path" "$file_content"
}

restore_write() {
  if in_list "$file_number" "$created"; then
    rm -f "$root$file_path"
  elif [ ! "$root$file_backup" -ef "$root$file_path" ]; then
    restore_remove
  fi
}

finish_write() {
  [ ! -e "$root$file_draft" ] || rm -f "$root$file_draft"
  # The file was never replaced.
  [ "$state" != reverted ] || [ ! "$root$file_backup" -ef "$root$file_path" ] || rm -f "$root$file_backup"
  return 0
}

# If the file is absent, a backup that an earlier run could not put back is all that there is, and it stays.
stage_remove() { ! path_exists "$root$file_path" || rm -f "$root$file_backup"; }

switch_remove() {
  path_exists "$root$file_path" || return 0
  mv -f "$root$file_path" "$root$file_backup" && sync_files "$root$file_folder"
}

guard_remove() { :; }

restore_remove() {
  path_exists "$root$file_backup" || return 0
  mv -f "$root$file_backup" "$root$file_path" && sync_files "$root$file_folder"
}

finish_remove() { :; }
