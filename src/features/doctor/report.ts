import { stdoutColour as colour } from '../../core/cli/colour.js'
import type { Report } from '../../core/cli/command.js'
import { nextLine } from '../../core/cli/messages.js'
import { certificateJson, tally } from '../../core/cli/results.js'
import { type Cell, table } from '../../core/cli/table.js'
import { managerOf } from '../../core/folder/managers.js'
import { groupBy, namesOf } from '../../lib/collections.js'
import { day, listed, plural, printable, shorten } from '../../lib/text.js'
import { API_CHECK, type Finding, type Note, type Subject } from './audit.js'
import type { CertificateFile } from './cluster-certificates.js'
import type { Kubelet, TrustAnchors } from './kubelet-verdicts.js'

export interface Diagnosis {
  judgedAgainst: TrustAnchors['source']
  nodes: Kubelet[]
  /** How many kubelets showed a certificate. */
  examined: number
  files: CertificateFile[]
  findings: Finding[]
  notes: Note[]
}

const MAX_NODE_ROWS = 20
const MAX_FILE_ROWS = 60
const MAX_SUBJECTS = 5
const SIGNERS = { 'self-signed': 'itself', 'cluster-ca': 'the cluster CA', 'kubelet-ca': 'the kubelet CA' }
const MARKS: Record<Note['status'], string> = {
  ok: colour.green('✔'),
  absent: colour.dim('-'),
  unchecked: colour.yellow('?'),
  advice: colour.yellow('!'),
}

export function doctorReport(diagnosis: Diagnosis, verbose: boolean): Report {
  const { nodes, files, findings, notes, examined } = diagnosis
  const limit = verbose ? Number.POSITIVE_INFINITY : MAX_SUBJECTS
  const entry = (mark: string, message: string, subjects: Subject[]): string =>
    [`${mark} ${printable(message)}`, ...subjectLines(subjects, limit)].join('\n')
  const findingText = ({ code, message, subjects, fix }: Finding): string =>
    `${entry(colour.red('✖'), `${message} [${code}]`, subjects)}\n  ${colour.bold('Fix:')} ${printable(fix)}`
  const statuses = Object.keys(MARKS)
  const paragraphs = [
    nodes.length > 0 ? nodesText(nodes, verbose) : '',
    files.length > 0 ? filesText(files, verbose) : '',
    notes
      .toSorted((a, b) => statuses.indexOf(a.status) - statuses.indexOf(b.status))
      .map(({ status, message, subjects }) => entry(MARKS[status], message, subjects))
      .join('\n'),
    ...findings.map(findingText),
    conclusion(diagnosis),
  ]
  return {
    json: { ...diagnosis, nodes: nodes.map(nodeJson) },
    text: paragraphs.filter((text) => text !== '').join('\n\n'),
    failed: findings.length > 0 || examined === 0 || isPartial(notes),
  }
}

function nodeJson({ name, spec, status, signer, served, dialled, port, missing, detail }: Kubelet): object {
  const leaf = served?.chain[0]
  const certificate = { signer: signer ?? null, issuer: leaf?.issuer ?? null, ...certificateJson(leaf) }
  const handshake = { dialled, port, missing, proof: served?.route ?? null }
  const managedBy = spec ? managerOf(spec) : null
  return { name, managedBy, status, ...certificate, ...handshake, detail: detail ?? null }
}

const PAINTS: Record<string, typeof colour> = { ok: colour.green, expiring: colour.yellow, unchecked: colour.yellow }
const statusCell = (text: string): Cell => ({ text, paint: PAINTS[text] ?? colour.red })

function nodesText(nodes: readonly Kubelet[], verbose: boolean): string {
  if (!verbose && nodes.length > MAX_NODE_ROWS)
    return `${tally(nodes.map(({ status }) => status))}. --verbose lists them.`
  const rows = nodes.map(({ name, status, dialled, served, signer, missing }) => {
    if (!served || !signer) return [name, statusCell(status), '-', '-', '-']
    const [{ issuer, notAfter }] = served.chain
    const isCovered = missing.length === 0 && dialled.length > 0
    const names = isCovered ? `cover ${dialled.join(', ')}` : `lack ${missing.join(', ') || 'an address to match'}`
    return [name, statusCell(status), signer === 'other' ? shorten(issuer, 50) : SIGNERS[signer], day(notAfter), names]
  })
  return table(['NODE', 'STATUS', 'SIGNED BY', 'EXPIRES', 'SANS'], rows)
}

function filesText(files: readonly CertificateFile[], verbose: boolean): string {
  if (!verbose && files.length > MAX_FILE_ROWS)
    return `${plural(files.length, 'certificate')} on the nodes. --verbose lists them.`
  const rows = files.map(({ node, path, subject, notAfter, status }) => {
    const shortPath = path.replace('/etc/kubernetes/', '')
    return [node ?? 'this machine', statusCell(status), day(notAfter), shortPath, shorten(subject, 50)]
  })
  return table(['NODE', 'STATUS', 'EXPIRES', 'IN /etc/kubernetes', 'SUBJECT'], rows)
}

/** One line for the subjects that share a detail. */
function subjectLines(subjects: readonly Subject[], limit: number): string[] {
  const groups = [...groupBy(subjects, ({ detail }) => detail ?? '')]
  const line = ([detail, group]: [string, Subject[]]): string =>
    `  ${printable(listed(namesOf(group), limit) + (detail && `: ${shorten(detail, 400)}`))}`
  const lines = groups.slice(0, limit).map(line)
  const rest = groups.slice(limit).reduce((sum, [, group]) => sum + group.length, 0)
  return rest > 0 ? [...lines, `  and ${rest} more`] : lines
}

const isPartial = (notes: readonly Note[]): boolean => notes.some(({ status }) => status === 'unchecked')

function conclusion({ findings, notes, examined, nodes }: Diagnosis): string {
  const found = findings.length === 0 ? 'No findings' : plural(findings.length, 'finding')
  if (notes.some(({ check }) => check === API_CHECK)) {
    const summary = `${found} in the certificates. Without the API, the rest was not audited.`
    return findings[0] ? `${summary}\n${nextLine(findings[0].fix)}` : summary
  }
  const count = `${examined} of ${plural(nodes.length, 'kubelet')} examined`
  if (examined > 0 && !isPartial(notes)) return `${found}. ${count}.`
  if (examined > 0)
    return `The audit is incomplete: what is marked ? could not be checked. ${found} in the rest. ${count}.`
  const advice =
    "Run this where the kubelets' port is open, with --via pod, or in a cluster folder, which also tries SSH. Behind a proxy, add --kubelet-proxy or --ssh-proxy."
  const next = nodes.length > 0 ? advice : 'The cluster has no Nodes.'
  return `${found}, ${findings.length === 0 ? 'but' : 'and'} no kubelet could be examined. ${next}`
}
