# Reads the paths of a unit's file and its drop-ins, and prints the unit's settings as shell assignments.

function joined(list, item, separator) { return list == "" ? item : list separator item }

function trimmed(text) {
  gsub(/^[ \t\r]+|[ \t\r]+$/, "", text)
  return text
}

# Splits at blanks outside quotes, and returns the number of words.
function split_words(text, words,    count, at, c, open, inside) {
  for (at = 1; at <= length(text); at++) {
    c = substr(text, at, 1)
    if (open == "" && c ~ /[ \t]/) { inside = 0; continue }
    if (!inside) { inside = 1; words[++count] = "" }
    if (c == "\\") words[count] = words[count] substr(text, ++at, 1)
    else if (c == open) open = ""
    else if (open == "" && c ~ /["']/) open = c
    else words[count] = words[count] c
  }
  return count
}

function add_environment(text,    words, count, i, name) {
  if (text == "") { names = 0; split("", assignment) }
  count = split_words(text, words)
  for (i = 1; i <= count; i++) {
    # systemd takes %40 for a specifier, and drops the assignment.
    gsub(/%%/, "\001", words[i])
    if (words[i] ~ /%[A-Za-z0-9]/ || words[i] !~ /^[A-Za-z_][A-Za-z0-9_]*=/) continue
    gsub(/\001/, "%", words[i])
    name = substr(words[i], 1, index(words[i], "=") - 1)
    if (!(name in assignment)) order[++names] = name
    assignment[name] = words[i]
  }
}

# $NAME as a word of its own is split, ${NAME} is not, and $$ is a dollar sign.
function command(text,    words, count, i, word, line) {
  count = split_words(text, words)
  for (i = 1; i <= count; i++) {
    word = words[i]
    if (word !~ /^\$[A-Za-z_][A-Za-z0-9_]*$/) {
      gsub(/%%/, "%", word)
      gsub(/\$\$/, "\001", word)
      word = quote(word)
      gsub(/\$[{][A-Za-z_][A-Za-z0-9_]*[}]/, "'\"&\"'", word)
      gsub(/\001/, "$", word)
    }
    line = joined(line, word, " ")
  }
  return line
}

function take(key, value) {
  if (key == "[Service]Environment") add_environment(value)
  else if (key == "[Service]EnvironmentFile") set[key] = value == "" ? "" : joined(set[key], value, "\n")
  else if (key == "[Service]UnsetEnvironment") set[key] = value == "" ? "" : joined(set[key], value, " ")
  else if (key ~ /^.Unit.(Requires|BindsTo|PartOf)$/) { if (value != "") set[key] = joined(set[key], value, " ") }
  else set[key] = value
}

function read_file(path,    line, held, section, at) {
  while ((getline line <path) > 0) {
    lines++
    if (line ~ /^[ \t]*[#;]/) continue
    line = trimmed(held line)
    held = ""
    if (sub(/\\$/, " ", line)) held = line
    else if (line ~ /^\[/) section = line
    else if (at = index(line, "=")) take(section trimmed(substr(line, 1, at - 1)), trimmed(substr(line, at + 1)))
  }
}

function shown(word) {
  if (word !~ /[][ \t"'\\`$*?()<>|&;!]/) return word
  gsub(/["\\`$]/, "\\\\&", word)
  return "\"" word "\""
}

function say(name, value) { print name "=" quote(value) }

NR == 1 { fragment = $0; read_file($0); masked = !lines }
NR > 1 && !masked { drop_ins = joined(drop_ins, $0, " "); read_file($0) }

END {
  state = NR == 0 ? "not-found" : masked ? "masked" : "loaded"
  if (state == "loaded") take("[Unit]Requires", "system.slice sysinit.target")
  for (i = 1; i <= names; i++) {
    environment = joined(environment, assignment[order[i]], "\n")
    shown_environment = joined(shown_environment, shown(assignment[order[i]]), " ")
  }
  say("load_state", state)
  say("fragment", fragment)
  say("drop_ins", drop_ins)
  say("type", set["[Service]Type"] != "" ? set["[Service]Type"] : state == "loaded" ? "simple" : "")
  say("exec_start", command(set["[Service]ExecStart"]))
  say("kill_mode", set["[Service]KillMode"] != "" ? set["[Service]KillMode"] : "control-group")
  say("kill_signal", set["[Service]KillSignal"] != "" ? set["[Service]KillSignal"] : "SIGTERM")
  say("environment", environment)
  say("shown_environment", shown_environment)
  say("environment_files", set["[Service]EnvironmentFile"])
  say("unset_environment", set["[Service]UnsetEnvironment"])
  say("requires", set["[Unit]Requires"])
  say("binds_to", set["[Unit]BindsTo"])
  say("part_of", set["[Unit]PartOf"])
}
