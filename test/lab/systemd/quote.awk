# One word for sh.
function quote(text) {
  gsub(/'/, "'\"'\"'", text)
  return "'" text "'"
}
