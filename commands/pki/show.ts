import { stdoutColour } from '../../src/core/cli/colour.js'
import { CertletCommand, type Report } from '../../src/core/cli/command.js'
import { caKeyFileFlag } from '../../src/core/cli/flags.js'
import { type Cell, fields } from '../../src/core/cli/table.js'
import type { RotationStatus } from '../../src/features/ca/index.js'
import { type KeyStatus, showPki, summarizeCa } from '../../src/features/ca/index.js'
import { formatDuration } from '../../src/lib/duration.js'
import { day, printable } from '../../src/lib/text.js'
import type { Certificate } from '../../src/lib/x509/certificate.js'

const KEY_TEXT: Record<KeyStatus, Cell> = {
  matches: 'here, and matches',
  encrypted: 'here, encrypted',
  vault: 'in Vault',
  missing: 'not here; to sign, give it with --ca-key-file',
  mismatched: { text: 'does not match', paint: stdoutColour.red },
  unusable: { text: 'cannot be used', paint: stdoutColour.red },
}

function validity({ notBefore, notAfter }: Certificate): string {
  const left = notAfter.getTime() - Date.now()
  const time = formatDuration(left)
  return `${day(notBefore)} to ${day(notAfter)} (${left < 0 ? `expired ${time} ago` : `${time} left`})`
}

function rotationRows(rotation: RotationStatus | undefined): [string, Cell][] {
  if (!rotation) return []
  const { from, to, path, began, stage, detail, next } = rotation
  return [
    ['Rotation', `from ${from} to ${to}, ${path}, since ${day(new Date(began))}`],
    ['Stage', `${stage}: ${detail}`],
    ['Next', { text: next, paint: stdoutColour.bold }],
  ]
}

export default class PkiShow extends CertletCommand {
  static override summary = "Show the cluster's kubelet CA."
  static override description = 'It needs no key. A CA that cannot sign is shown too, with the reason.'
  static override examples = ['<%= config.bin %> pki show', '<%= config.bin %> pki show --json | jq -r .ca.fingerprint']
  static override flags = { 'ca-key-file': caKeyFileFlag }

  protected async report(): Promise<Report> {
    const { flags } = await this.parse(PkiShow)
    const { certificate, others, file, keyStatus, nodes, issued, problems, cautions, rotation } = showPki(
      flags.dir,
      flags['ca-key-file'],
    )
    const ca = summarizeCa(certificate)
    const table = fields([
      ['Subject', ca.subject],
      ['File', file],
      ['Key', ca.key],
      ['Valid', validity(certificate)],
      ['SHA-256', ca.fingerprint],
      ['Path length', String(ca.pathLength ?? 'no limit')],
      ['Private key', KEY_TEXT[keyStatus]],
      ...others.map((other) => ['Also trusted', `${other.subject}, ${validity(other)}`] as const),
      ...rotationRows(rotation),
      ['Nodes', String(nodes)],
      ['Certificates issued', String(issued)],
    ])
    const warnings = problems.map(({ message, hint }) => `${stdoutColour.yellow('!')} ${printable(message)}\n  ${hint}`)
    return {
      json: {
        ca,
        file,
        keyStatus,
        alsoTrusted: others.map(summarizeCa),
        rotation: rotation ?? null,
        nodes,
        issued,
        cautions,
        problems: problems.map(({ code, message, hint }) => ({ code, message, hint })),
      },
      text: [table, ...warnings, ...cautions.map((caution) => `${stdoutColour.yellow('!')} ${caution}`)].join('\n'),
    }
  }
}
