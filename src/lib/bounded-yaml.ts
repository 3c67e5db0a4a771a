// Parses YAML within limits. The library has none, and uses hundreds of bytes of memory for each token.
import {
  Composer,
  type Document,
  type DocumentOptions,
  Lexer,
  type ParseOptions,
  Parser,
  type SchemaOptions,
  type YAMLError,
  YAMLParseError,
} from 'yaml'

type YamlOptions = ParseOptions & DocumentOptions & SchemaOptions

const MAX_DEPTH = 100
const MAX_ENTRIES = 100_000
const BASE_TOKENS = 250_000
/** Enough for a node with every setting and 100 SANs. */
const TOKENS_PER_ENTRY = 600
const MAX_TOKENS = 6_000_000
const MAX_VALUE_LENGTH = 2 * 2 ** 20
const NAME_KEYS = new Set(['name', '"name"', "'name'"])

export class YamlLimitError extends YAMLParseError {
  constructor(
    offset: number,
    readonly limit: 'depth' | 'size',
    message: string,
  ) {
    super([offset, offset], 'RESOURCE_EXHAUSTION', message)
  }
}

/** Describes an error without the parser's own message, which may quote a secret. */
export function unquotedCause(error: YAMLError): string {
  return error instanceof YamlLimitError ? error.message : `bad YAML (${error.code.toLowerCase().replaceAll('_', ' ')})`
}

/** The most tokens in all, and from one "name" key to the next. */
type TokenLimits = { total: number; inEntry?: number }

/** Returns every document, and at least one. Throws a YamlLimitError past a limit. */
export function composeYaml(text: string, options: YamlOptions, limits: TokenLimits): Document.Parsed[] {
  const { stackTraceLimit } = Error
  // The parser makes an Error for each stray comma, and its stack trace would cost far more than the token.
  Error.stackTraceLimit = 0
  try {
    return [...new Composer(options).compose(tokensOf(text, options, limits), true, text.length)]
  } finally {
    Error.stackTraceLimit = stackTraceLimit
  }
}

/** The parser is fed by hand, so that a limit stops it before the stack or the memory runs out. */
function* tokensOf(text: string, { lineCounter }: YamlOptions, { total, inEntry = total }: TokenLimits) {
  const parser = new Parser(lineCounter?.addNewLine)
  lineCounter?.addNewLine(0)
  let count = 0
  let entryStart = 0
  for (const lexeme of new Lexer().lex(text)) {
    if (lexeme.length > MAX_VALUE_LENGTH)
      throw new YamlLimitError(parser.offset, 'size', 'a value is larger than 2 MiB')
    yield* parser.next(lexeme)
    if (NAME_KEYS.has(lexeme)) entryStart = count
    if (++count > total || count - entryStart > inEntry)
      throw new YamlLimitError(parser.offset, 'size', 'the YAML has too many values')
    if (parser.stack.length > MAX_DEPTH)
      throw new YamlLimitError(parser.offset, 'depth', 'values are nested more than 100 deep')
  }
  yield* parser.end()
}

/** Like the library's `parseDocument`. Past a limit, the document is empty and has a YamlLimitError. */
export function parseYamlDocument(text: string, options: YamlOptions = {}): Document.Parsed {
  let documents: Document.Parsed[]
  try {
    documents = composeYaml(text, options, { total: tokenLimit(text), inEntry: BASE_TOKENS })
  } catch (error) {
    if (!(error instanceof YamlLimitError)) throw error
    return Object.assign(parseYamlDocument('', options), { errors: [error] })
  }
  const [first, second] = documents as [Document.Parsed, Document.Parsed?]
  const start = second?.range[0]
  if (start !== undefined)
    first.errors.push(new YAMLParseError([start, start], 'MULTIPLE_DOCS', 'a second document begins'))
  return first
}

/** Like the library's `parse`, within the limits. */
export function parseYamlValue(text: string, options: YamlOptions = {}): unknown {
  const document = parseYamlDocument(text, { logLevel: 'error', ...options })
  if (document.errors[0]) throw document.errors[0]
  return document.toJS()
}

/** A real certlet.yaml or kubeconfig is large only if it has many named entries, so the limit grows with those. */
function tokenLimit(text: string): number {
  const entries = countNamedEntries(text)
  if (entries > MAX_ENTRIES) throw new YamlLimitError(0, 'size', 'there are more than 100,000 named entries')
  return Math.min(BASE_TOKENS + TOKENS_PER_ENTRY * entries, MAX_TOKENS)
}

export const hasTooManyEntries = (text: string): boolean => countNamedEntries(text) > MAX_ENTRIES

function countNamedEntries(text: string): number {
  const key = /\bname["']? *:/g
  let entries = 0
  while (key.test(text)) entries++
  return entries
}
