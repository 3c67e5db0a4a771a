import { existsSync } from 'node:fs'
import { stdoutColour as colour } from '../../core/cli/colour.js'
import type { Report } from '../../core/cli/command.js'
import { noticeLine } from '../../core/cli/messages.js'
import { type Cell, fields } from '../../core/cli/table.js'
import { readCaHistory } from '../../core/folder/ca-rotation.js'
import {
  caCertificatePath,
  caKeyPath,
  caProblem,
  caWarnings,
  checkCaKey,
  readBundle,
} from '../../core/folder/ca-store.js'
import { ClusterFolder } from '../../core/folder/folder.js'
import { formatDuration } from '../../lib/duration.js'
import { asCertletError, type CertletError } from '../../lib/errors.js'
import { day } from '../../lib/text.js'
import type { Certificate } from '../../lib/x509/certificate.js'
import { caJson } from './cli/reports.js'
import { rotationStatus } from './rotation/describe.js'

const KEY_STATUSES = {
  matches: 'here, and matches',
  encrypted: 'here, encrypted',
  vault: 'in Vault',
  missing: 'not here; to sign, give it with --ca-key-file',
  mismatched: { text: 'does not match', paint: colour.red },
  unusable: { text: 'cannot be used', paint: colour.red },
} satisfies Record<string, Cell>
type KeyStatus = keyof typeof KEY_STATUSES

/** Also describes a CA that cannot sign, since that is when people run it. */
export function showPki(dir: string, keyFile: string | undefined): Report {
  const [certificate, ...others] = readBundle(dir)
  const { settings, nodes, ledger } = ClusterFolder.open(dir)
  const [keyStatus, keyProblem] = settings.vault ? (['vault'] as const) : checkKey(dir, keyFile, certificate)
  const history = readCaHistory(dir)
  const json = {
    ca: caJson(certificate),
    file: caCertificatePath(dir),
    keyStatus,
    alsoTrusted: others.map(caJson),
    rotation: history.rotation ? rotationStatus(history.rotation) : null,
    nodes: nodes.length,
    issued: ledger.count(),
    cautions: caWarnings(dir, certificate, settings.certificateLifetimeMs),
    problems: [caProblem(dir, certificate), keyProblem]
      .filter((problem) => problem !== undefined)
      .map(({ code, message, hint }) => ({ code, message, hint })),
  }
  const table = fields([
    ['Subject', certificate.subject],
    ['File', json.file],
    ['Key', json.ca.key],
    ['Valid', validity(certificate)],
    ['SHA-256', certificate.fingerprint],
    ['Path length', String(certificate.pathLength ?? 'no limit')],
    ['Private key', KEY_STATUSES[keyStatus]],
    ...others.map((other) => ['Also trusted', `${other.subject}, ${validity(other)}`] as const),
    ...(json.rotation ? rotationRows(json.rotation) : []),
    ['Nodes', String(json.nodes)],
    ['Certificates issued', String(json.issued)],
  ])
  const problems = json.problems.map(({ message, hint }) => `${noticeLine(message)}\n  ${hint}`)
  return { json, text: [table, ...problems, ...json.cautions.map(noticeLine)].join('\n') }
}

function checkKey(dir: string, keyFile: string | undefined, certificate: Certificate): [KeyStatus, CertletError?] {
  if (!keyFile && !existsSync(caKeyPath(dir))) return ['missing']
  try {
    return [checkCaKey(dir, keyFile, certificate)]
  } catch (error) {
    const problem = asCertletError(error)
    const statuses: Record<string, KeyStatus> = { 'ca-key-mismatch': 'mismatched', 'no-ca-key': 'missing' }
    return [statuses[problem.code] ?? 'unusable', problem]
  }
}

function validity({ notBefore, notAfter }: Certificate): string {
  const left = notAfter.getTime() - Date.now()
  const time = formatDuration(left)
  return `${day(notBefore)} to ${day(notAfter)} (${left < 0 ? `expired ${time} ago` : `${time} left`})`
}

function rotationRows(status: ReturnType<typeof rotationStatus>): [string, Cell][] {
  const { from, to, path, began, stage, detail, next } = status
  return [
    ['Rotation', `from ${from} to ${to}, ${path}, since ${day(new Date(began))}`],
    ['Stage', `${stage}: ${detail}`],
    ['Next', { text: next, paint: colour.bold }],
  ]
}
