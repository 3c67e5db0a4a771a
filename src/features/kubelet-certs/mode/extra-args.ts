// The one flag that certlet puts into KUBELET_EXTRA_ARGS. A flag wins over config.yaml and its drop-ins, this variable
// comes last on the command line, and kubeadm never writes its file. An undefined text stands for no file.

const NAME = 'KUBELET_EXTRA_ARGS'
const FLAG = '--rotate-server-certificates'

/** Each comment says what certlet added, so that exactly that can be removed. */
const MARKS = {
  flag: `# certlet added the last ${FLAG} below. See: certlet node edit --help\n`,
  line: `# certlet added the next line. See: certlet node edit --help\n`,
  file: `# certlet added this file. See: certlet node edit --help\n`,
}

const ESCAPED = String.raw`\\[^]`
const QUOTED = String.raw`"(?:${ESCAPED}|[^"\\])*"|'[^']*'`
// As systemd reads a value: quoted parts, then bare text in which a quote is only a character.
const BARE = String.raw`(?:${ESCAPED}|[^\s"'#\\]|(?<![ \t])#)(?:${ESCAPED}|[^\s\\]|[ \t]+(?=[^\s#]))*`
const STATEMENT = new RegExp(
  String.raw`([ \t]*(?:export[ \t]+)?(\w+)[ \t]*=)((?:[ \t]*(?:${QUOTED}|\\\n))*)((?:[ \t]*${BARE})?)(.*)[^\n]*\n?|[^\n]*\n?`,
  'g',
)
const OWN_FLAG = new RegExp(String.raw`(?:\\ | )?${FLAG}=(true|false)`, 'g')

interface Assignment {
  /** The offset of its first line. */
  start: number
  valueStart: number
  valueEnd: number
  /** The offset after its last line break. */
  end: number
  ending: 'empty' | 'quoted' | 'bare' | 'unclosed'
  exported: boolean
}

function assignments(text: string): Assignment[] {
  return [...text.matchAll(STATEMENT)].flatMap((match) => {
    const [whole, head = '', name, quoted = '', bare = '', rest = ''] = match
    if (name !== NAME) return []
    const valueStart = match.index + head.length
    const ending = endingOf(quoted, bare, rest)
    const valueEnd = valueStart + quoted.length + bare.length
    const exported = head.includes('export')
    return { start: match.index, valueStart, valueEnd, end: match.index + whole.length, ending, exported }
  })
}

function endingOf(quoted: string, bare: string, rest: string): Assignment['ending'] {
  if (/^\s*["'\\]/.test(rest)) return 'unclosed'
  if (bare) return 'bare'
  if (!quoted) return 'empty'
  return /["']$/.test(quoted) ? 'quoted' : 'bare'
}

export const setsExtraArgs = (text: string | undefined): boolean => assignments(text ?? '').length > 0

/** Whether the value lacks its closing quote, so that no flag can be appended. */
export const isUnclosed = (text: string | undefined): boolean => assignments(text ?? '').at(-1)?.ending === 'unclosed'

/** Whether the line that would get the flag begins with `export`, which a shell reads and systemd skips. */
export const isExported = (text: string | undefined): boolean => assignments(text ?? '').at(-1)?.exported === true

function findOwn(text: string) {
  for (const [kind, mark] of Object.entries(MARKS)) {
    // An editor may have changed the line ends since.
    const found = [mark, mark.replace('\n', '\r\n')].find((line) => `\n${text}`.includes(`\n${line}`))
    if (!found) continue
    const markStart = `\n${text}`.indexOf(`\n${found}`)
    const below = assignments(text).find(({ start }) => start > markStart)
    const flag = below && [...text.slice(below.valueStart, below.valueEnd).matchAll(OWN_FLAG)].at(-1)
    return { kind, markStart, markEnd: markStart + found.length, below, flag }
  }
  return undefined
}

/** The value of certlet's flag, if the file has it and no later line replaces it. */
export function readOwnFlag(text: string | undefined): boolean | undefined {
  const { flag, below } = findOwn(text ?? '') ?? {}
  const isInEffect = below?.start === assignments(text ?? '').at(-1)?.start
  return flag && isInEffect ? flag[1] === 'true' : undefined
}

/** The file as it was before certlet, with whatever people have changed in it since. */
export function removeOwnFlag(text: string | undefined): string | undefined {
  const own = text === undefined ? undefined : findOwn(text)
  if (text === undefined || !own) return text
  const { kind, markStart, markEnd, below, flag } = own
  let [from, to] = [markEnd, markEnd]
  if (below && flag) {
    from = below.valueStart + flag.index
    to = from + flag[0].length
    if (kind !== 'flag' && from === below.valueStart && to === below.valueEnd) [from, to] = [below.start, below.end]
  }
  const rest = text.slice(0, markStart) + text.slice(markEnd, from) + text.slice(to)
  return kind === 'file' && rest === '' ? undefined : rest
}

export function addOwnFlag(original: string | undefined, serverTlsBootstrap: boolean): string {
  const text = removeOwnFlag(original)
  const flag = `${FLAG}=${serverTlsBootstrap}`
  const last = assignments(text ?? '').at(-1)
  // At the top, because the last line may lack its end or be continued.
  if (text === undefined || !last) return `${MARKS[text === undefined ? 'file' : 'line']}${NAME}=${flag}\n${text ?? ''}`
  // An escaped space reads the same to systemd and to a shell.
  const added = last.ending === 'empty' ? flag : last.ending === 'quoted' ? ` ${flag}` : `\\ ${flag}`
  const at = last.ending === 'quoted' ? last.valueEnd - 1 : last.valueEnd
  return text.slice(0, last.start) + MARKS.flag + text.slice(last.start, at) + added + text.slice(at)
}
