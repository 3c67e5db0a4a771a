# The file types "replace" and "link": members of a group, such as a certificate and its key. Their lines in the list
# hold the group's name and the time until which it may be restored, in place of a backup and a draft.
# Drafts and backups have their file's name, in two private folders beside it. So one mv renames all the files of a
# folder, and no process is started while a pair is mismatched: etcd reads its pair at each handshake.
# Uses: transaction

kept='' revert_began='' move_list='' move_folder='' moved_folders='' to_remove=''

# follow_link PATH sets $target to the file that PATH stands for.
follow_link() {
  target=$1
  # A loop of links does not exist for "test -e".
  while [ -L "$root$target" ] && [ -e "$root$target" ] && link_text=$(readlink "$root$target"); do
    case $link_text in /*) target=${link_text#"$root"} ;; *) target=${target%/*}/$link_text ;; esac
  done
}

# For next_file. A file that is a link stays one: its target is replaced.
locate_member() {
  file_group=$file_backup file_until=$file_draft
  [ "$file_type" = link ] || { follow_link "$file_path" && file_path=$target; }
  file_folder=${file_path%/*}
  file_backups=$file_folder/.$kind.certlet-old file_drafts=$file_folder/.$kind.certlet-new
  file_backup=$file_backups/${file_path##*/} file_draft=$file_drafts/${file_path##*/}
}

remove_work_folders() {
  [ -d "$root$file_backups" ] || [ -d "$root$file_drafts" ] || return 0
  rm -rf "$root$file_backups" "$root$file_drafts"
}

is_last_member() { case $file_list in "replace$tab"* | "link$tab"*) return 1 ;; esac; }

# --- Drafting

begin_member() {
  eval "file_content=\$content_$file_number"
  draft=$root$file_draft
  # Only a transaction whose record is lost leaves these behind.
  if path_exists "$draft" || path_exists "$root$file_backup"; then rm -f "$draft" "$root$file_backup" || return 1; fi
  if [ ! -d "$root$file_backups" ] || [ ! -d "$root$file_drafts" ]; then
    [ -d "$root$file_folder" ] || mkdir -p "$root$file_folder" || return 1
    (umask 077 && mkdir -p "$root$file_backups" "$root$file_drafts") || return 1
    to_sync=$to_sync$root$file_backups$newline$root$file_drafts$newline
  fi
  path_exists "$root$file_path" || save created "$created $file_number"
}

# A revert may complete a group, so the drafts must be on the disk before the record says "applying".
end_member() { ! is_last_member || { sync_listed "$to_sync" && to_sync=; }; }

stage_replace() {
  begin_member || return 1
  if [ -f "$root$file_path" ]; then
    # The copy gives the draft the file's owner, mode, ACL and SELinux context.
    ln "$root$file_path" "$root$file_backup" && cp -a "$root$file_path" "$draft" || return 1
  else
    back_up_by_copy && (umask 077 && : >"$draft") || return 1
  fi
  eval "$file_content" && [ -s "$draft" ] || return 1
  to_sync=$to_sync$draft$newline
  end_member
}

stage_link() { begin_member && back_up_by_copy && ln -s "$file_content" "$draft" && end_member; }

# Some systems' ln follows a link.
back_up_by_copy() { ! path_exists "$root$file_path" || cp -a "$root$file_path" "$root$file_backup"; }

# --- Renaming

# move_later SOURCE: into the folder of the present file, along with the next ones that go there.
move_later() {
  [ "$move_folder" = "$file_folder" ] || move_now || return 1
  move_list=$move_list$root$1$newline move_folder=$file_folder
}

# On failure, the $file_ variables name the first file that was not moved.
move_now() {
  [ -n "$move_list" ] || return 0
  set -- "$move_list"
  move_list='' moved_folders=$moved_folders$root$move_folder$newline
  with_listed "$1$root$move_folder/" mv -f && return
  with_listed "$1" name_unmoved
  return 1
}

name_unmoved() {
  while [ $# -gt 1 ] && ! path_exists "$1"; do shift; done
  file_folder=$move_folder file_path=$move_folder/${1##*/} file_backup=${1#"$root"}
}

move_and_sync() {
  move_now || return 1
  [ -z "$moved_folders" ] || sync_listed "$moved_folders"
  moved_folders=
}

switch_replace() { move_later "$file_draft" && { ! is_last_member || move_and_sync; }; }

# A later file may name the link, and must not be on the disk without it.
switch_link() { move_later "$file_draft" && move_and_sync; }

# --- Reverting

# The time is recorded, so that a revert that is repeated judges every member as the first did.
is_past_restoring() {
  [ -n "$file_until" ] || return 1
  [ -n "$revert_began" ] || save revert_began "$(date +%s)"
  [ "$revert_began" -ge "$file_until" ]
}

restore_replace() {
  if is_past_restoring; then
    in_list "$file_group" "$kept" || save kept "${kept:+$kept }$file_group"
    ! path_exists "$root$file_draft" || move_later "$file_draft"
  elif in_list "$file_number" "$created"; then
    to_remove=$root$file_path$newline$to_remove
  elif path_exists "$root$file_backup" && ! path_exists "$root$file_draft" && [ ! "$root$file_backup" -ef "$root$file_path" ]; then
    move_later "$file_backup"
  fi || return 1
  is_last_member || return 0
  # New files go last, when nothing names them any more.
  move_and_sync && { [ -z "$to_remove" ] || with_listed "$to_remove" rm -f; }
}

restore_link() { restore_replace; }

guard_replace() { :; }
guard_link() { :; }

# Until then the drafts stay: they show which files were never replaced.
finish_replace() { [ "$state" != reverted ] || remove_work_folders; }
finish_link() { finish_replace; }
