// oclif shows only a description's last line. It expands templates after that cut, so this line break survives.
const BREAK = '<%= "\\n" %>'

/** A paragraph to end a command's description with: what each word of its output means. The reference shows it too. */
export function termList<Term extends string>(title: string, meanings: Record<Term, string>): string {
  const lines = Object.entries<string>(meanings).map(([term, meaning]) => `- ${term}: ${meaning}`)
  return ['', '', title, ...lines].join(BREAK)
}
