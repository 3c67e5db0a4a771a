const EXAMPLE_HOST = /\b(?:cp|worker|vm)-\d+|\b192\.0\.2\.\d+|[\w.-]*\bexample\.com/

const escaped = (text: string) => text.replace(/[^\w\s]/g, '\\$&')

/**
 * A command with a test's own hosts in place of the manual's, which must never be dialled. So each example needs a
 * replacement. One that the command only records, such as a certificate's name, may be replaced by itself.
 */
export function withoutExamples(command: string, replacements: Record<string, string>): string {
  const longestFirst = Object.keys(replacements).sort((a, b) => b.length - a.length)
  // 192.0.2.1 must not match the start of 192.0.2.11.
  const pattern = new RegExp(longestFirst.map((text) => `${escaped(text)}(?!\\d)`).join('|') || '(?!)', 'g')
  const uncommented = command.replace(/ {2,}# .*$/gm, '')
  const left = EXAMPLE_HOST.exec(uncommented.replace(pattern, ' '))
  if (left) throw new Error(`the example ${left[0]} has no replacement, in: ${command}`)
  return uncommented.replace(pattern, (text) => replacements[text])
}
