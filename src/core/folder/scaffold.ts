import { existsSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import * as z from 'zod/mini'
import { decodeText } from '../../lib/text.js'
import { CONFIG } from './config/config-file.js'
import { configSchema, help, VERSION } from './config/schema.js'
import { JOURNAL } from './journal.js'
import { LOCK } from './lock/lock-file.js'
import { STATE } from './storage/append-log.js'
import { makeFolder, writeDurably } from './storage/durable.js'
import { unreadable } from './storage/read-errors.js'

const SCHEMA = 'certlet.schema.json'

const STARTER = `# yaml-language-server: $schema=./${SCHEMA}
# The nodes and settings of one cluster. Edit it freely and keep it in git: it holds no secrets.
version: ${VERSION}

# These are the defaults. A node's entry can override pkiDir, apiServerPkiDir, kubeletPort and restartCommand.
settings:
  # certificateLifetime: 365d
  # keyType: p256
  # caKeyOnControlPlanes: true
  # pkiDir: /var/lib/kubelet/pki
  # apiServerPkiDir: /etc/kubernetes/pki
  # kubeletPort: 10250
  # restartCommand: systemctl restart kubelet
  # sans:
  #   exclude: []
  #   admit: []
  #   excludeInterfaces: []
  #   admitInterfaces: []

# "certlet node bootstrap NAME" adds to this list.
nodes: []
`

// admin.conf is the administrator's kubeconfig in a skuba folder.
const IGNORED = ['*.key', '*.key.*', '*.key~', '*.token', 'admin.conf', JOURNAL, `${LOCK}/`, '.*.tmp']
const ATTRIBUTES = [`${STATE}/*.jsonl merge=union`]

/** Adds the files that a cluster folder lacks. Call it before writing a key, so that git ignores the key. */
export function scaffoldFolder(dir: string): void {
  makeFolder(join(dir, STATE))
  addIgnoreRules(dir)
  addLines(join(dir, '.gitattributes'), '# certlet: a merge keeps the log lines of both sides', ATTRIBUTES)
  refreshSchema(dir)
  if (!existsSync(join(dir, CONFIG))) writeDurably(join(dir, CONFIG), STARTER)
}

export function addIgnoreRules(dir: string): void {
  addLines(join(dir, '.gitignore'), '# certlet: secrets, locks and unfinished writes', IGNORED)
}

/** An editor with an older schema would mark newer keys as mistakes. */
export function refreshSchema(dir: string): void {
  const schema = z.toJSONSchema(configSchema, { io: 'input', target: 'draft-7', metadata: help })
  const schemaText = `${JSON.stringify(schema, null, 2)}\n`
  if (textOf(join(dir, SCHEMA)) !== schemaText) writeDurably(join(dir, SCHEMA), schemaText)
}

export function textOf(path: string): string {
  try {
    return existsSync(path) ? decodeText(readFileSync(path)) : ''
  } catch (error) {
    throw unreadable(path, error)
  }
}

export function addLines(path: string, heading: string, wanted: readonly string[]): void {
  const lines = textOf(path).split('\n')
  const present = new Set(lines.map((line) => line.trimEnd()))
  const missing = wanted.filter((line) => !present.has(line))
  if (missing.length === 0) return
  appendLines(path, present.has(heading) ? missing : [heading, ...missing])
}

export function appendLines(path: string, lines: readonly string[]): void {
  const text = textOf(path)
  const lineEnd = text.endsWith('\n') ? '' : '\n'
  const gap = text === '' || text.endsWith('\n\n') ? '' : `${lineEnd}\n`
  // Keep the existing bytes, which need not be UTF-8. Only UTF-16 is converted, because git cannot read it.
  const own = existsSync(path) ? readFileSync(path) : Buffer.of()
  const kept = own.includes(0) ? Buffer.from(text) : own
  writeDurably(path, Buffer.concat([kept, Buffer.from(`${gap}${lines.join('\n')}\n`)]))
}
