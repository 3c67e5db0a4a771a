import { isUtf8 } from 'node:buffer'
import { existsSync, readFileSync, statSync } from 'node:fs'
import { dirname, resolve } from 'node:path'
import { hasTooManyEntries } from '../../../lib/bounded-yaml.js'
import { codeOf, InputError } from '../../../lib/errors.js'
import { decodeText, lineAt, quoted } from '../../../lib/text.js'
import type { NodeSpec } from '../model.js'
import { writeDurably } from '../storage/durable.js'
import { refuseNewerFormat, unreadable } from '../storage/read-errors.js'
import { configSchema, KEYS, type Settings, toSettings, VERSION } from './schema.js'
import { explain } from './schema-errors.js'
import { SAVE_AS_UTF8 } from './values.js'
import { YamlSource } from './yaml-source.js'

export const CONFIG = 'certlet.yaml'
const MAX_BYTES = 16 * 1024 * 1024

export interface Config {
  settings: Settings
  nodes: NodeSpec[]
  source: YamlSource
}

/** Returns `known` if the file still has its text. */
export function readConfig(dir: string, known?: Config): Config {
  const path = resolve(dir, CONFIG)
  const text = readConfigText(path)
  return text === known?.source.text ? known : parseConfig(path, text)
}

function readConfigText(path: string): string {
  try {
    const stats = statSync(path)
    if (!stats.isFile()) throw new Error('it is not a file')
    refuseOversize(path, stats.size)
    return decodeText(readFileSync(path))
  } catch (error) {
    if (error instanceof InputError) throw error
    if (!['ENOENT', 'ENOTDIR'].includes(codeOf(error) ?? '')) throw unreadable(path, error)
    throw new InputError(
      'no-cluster-folder',
      `${dirname(path)} is not a cluster folder: it has no ${CONFIG}`,
      'Run "certlet pki init" to make one, or point --dir at an existing one.',
    )
  }
}

/** Refuses a file whose undecodable bytes a rewrite would lose. A command calls it before it changes anything else. */
export function refuseLossyRewrite(dir: string): void {
  const path = resolve(dir, CONFIG)
  if (!existsSync(path) || isUtf8(readFileSync(path))) return
  const text = readConfigText(path)
  const lost = text.indexOf('\uFFFD')
  if (lost < 0) return
  const cause = `${path}, line ${lineAt(text, lost)}: this is not UTF-8, and writing the file would lose it`
  throw new InputError('bad-config', cause, SAVE_AS_UTF8)
}

/** `text` has "\n" line endings, and the file keeps its own. The caller holds the folder's lock. */
export function writeConfigText(path: string, text: string): void {
  const saved = readFileSync(path).includes('\r\n') ? text.replaceAll('\n', '\r\n') : text
  refuseLossyRewrite(dirname(path))
  refuseOversize(path, Buffer.byteLength(saved))
  if (hasTooManyEntries(saved))
    throw new InputError('config-too-large', `${path} would exceed 100,000 nodes`, 'Give each cluster its own folder.')
  writeDurably(path, saved)
}

function refuseOversize(path: string, bytes: number): void {
  if (bytes <= MAX_BYTES) return
  const hint = 'Move what many nodes repeat into "settings" or ~/.ssh/config.'
  throw new InputError('config-too-large', `${path} exceeds the limit of 16 MiB`, hint)
}

export function parseConfig(path: string, text: string): Config {
  const source = new YamlSource(path, text)
  const data = source.toData(typeScalar) || {}
  if (typeof data === 'object' && 'version' in data)
    refuseNewerFormat(source.where(source.offsetOf(['version'])), data.version, VERSION)

  const result = configSchema.safeParse(data, { reportInput: true })
  if (!result.success) {
    const { path: keyPath, error } = explain(result.error.issues, KEYS)
    throw source.refusal(source.offsetOf(keyPath), error.message, error.hint)
  }
  const nodes = result.data.nodes ?? []
  refuseDuplicates(source, nodes)
  return { settings: toSettings(result.data.settings), nodes, source }
}

const NUMBERS = new Set(['version', 'port', 'bastionPort', 'kubeletPort'])
const BOOLEANS = new Set(['sudo', 'caKeyOnControlPlanes'])
const LISTS = new Set(['extraSans', 'exclude', 'admit', 'excludeInterfaces', 'admitInterfaces', 'noProxy'])
const SECTIONS = new Set(['settings', 'sans', 'nodes', 'proxy', 'credentials'])

/** Converts a scalar to its key's type. A value that does not fit stays text, so that the schema refuses it by name. */
function typeScalar(key: string, text: string): unknown {
  if (text === '') return undefined
  if (!(NUMBERS.has(key) || BOOLEANS.has(key) || LISTS.has(key) || SECTIONS.has(key))) return text
  if (/^(~|null)$/i.test(text)) return undefined
  if (NUMBERS.has(key) && /^\d+(\.0+)?$/.test(text)) return Number(text)
  if (BOOLEANS.has(key) && /^(true|yes|on)$/i.test(text)) return true
  if (BOOLEANS.has(key) && /^(false|no|off)$/i.test(text)) return false
  return LISTS.has(key) ? text.split(',').filter((item) => item.trim() !== '') : text
}

function refuseDuplicates(source: YamlSource, nodes: readonly NodeSpec[]): void {
  const seen = new Map<string, number>()
  const offsetOf = (index: number) => source.offsetOf(['nodes', index, 'name'])
  for (const [index, { name }] of nodes.entries()) {
    const first = seen.get(name)
    if (first !== undefined) {
      const cause = `node ${quoted(name)} is already on line ${lineAt(source.text, offsetOf(first))}`
      throw source.refusal(offsetOf(index), cause, 'Remove one of the two, or rename it. Case does not count.')
    }
    seen.set(name, index)
  }
}
