# Reads a unit's EnvironmentFile= values, and prints its variables as shell commands: those of Environment= (in
# DEFAULTS, one a line), then each file's, less the names in UNSET. Quotes and escapes are as in systemd.exec(5).

function emit(name, value) {
  sub(/[ \t]+$/, "", name)
  if (name ~ /^[A-Za-z_][A-Za-z0-9_]*$/) print "export " name "=" quote(value)
}

# Takes the value that begins at `at` in `text`, and leaves `at` on the end of its line.
function next_value(    c, value, blanks, open, bare) {
  for (; at <= length(text); at++) {
    c = substr(text, at, 1)
    if (open != "") {
      if (c == open) open = ""
      else if (c == "\\" && open == "\"") {
        c = substr(text, ++at, 1)
        if (c != "\n") value = value (c ~ /["\\`$]/ ? "" : "\\") c
      } else value = value c
    } else if (c ~ /[\r\n]/) break
    else if (c ~ /[ \t]/) { if (bare) blanks = blanks c }
    else if (!bare && c ~ /["']/) open = c
    else {
      if (c == "\\" && (c = substr(text, ++at, 1)) == "\n") c = ""
      value = value blanks c
      blanks = ""
      bare = 1
    }
  }
  return value
}

function read_file(path,    line, status, name) {
  text = ""
  while ((status = (getline line <path)) > 0) text = text line "\n"
  close(path)
  for (at = 1; at <= length(text); at++) {
    if (match(substr(text, at), /^[^#; \t\r\n=][^\r\n=]*=/)) {
      name = substr(text, at, RLENGTH - 1)
      at += RLENGTH
      emit(name, next_value())
    } else if (match(substr(text, at), /^[^ \t\r\n][^\r\n]*/)) at += RLENGTH
  }
  return status == 0
}

BEGIN {
  count = split(ENVIRON["DEFAULTS"], defaults, "\n")
  for (i = 1; i <= count; i++) print "export " quote(defaults[i])
}

$0 != "" {
  optional = sub(/^-/, "")
  if (!read_file($0) && !optional) exit 1
}

END { if (ENVIRON["UNSET"] != "") print "unset " ENVIRON["UNSET"] }
