import { stdoutColour as colour } from '../../../core/cli/colour.js'
import type { Report } from '../../../core/cli/command.js'
import { DRY_RUN, nextLine, noticeLine, successText } from '../../../core/cli/messages.js'
import { runReport } from '../../../core/cli/results.js'
import { caCertificatePath, caRequestPath } from '../../../core/folder/ca-store.js'
import { formatDuration } from '../../../lib/duration.js'
import { day, printable, shellWord } from '../../../lib/text.js'
import type { Certificate } from '../../../lib/x509/certificate.js'
import { describeKey } from '../../../lib/x509/keys.js'
import type { ImportedCa } from '../import.js'
import type { InitResult } from '../init.js'
import type { RotationReport } from '../rotation/run.js'

const BOOTSTRAP = 'node bootstrap NAME --target ADDRESS'
const IMPORT_VERBS = { imported: 'Imported', renewed: 'Renewed', updated: 'Updated the files of', unchanged: 'Kept' }

/** A `pathLength` of null means no limit. */
export function caJson({ subject, publicKey, serial, notBefore, notAfter, fingerprint, pathLength }: Certificate) {
  const validity = { notBefore: notBefore.toISOString(), notAfter: notAfter.toISOString() }
  return { subject, key: describeKey(publicKey), serial, ...validity, fingerprint, pathLength: pathLength ?? null }
}

export function initReport(dir: string, { certificate, nodes, ...result }: InitResult, inVault: boolean): Report {
  const verb = !result.created ? 'Kept' : inVault ? 'Recorded' : 'Made'
  if (certificate) {
    const step = nodes === 0 ? BOOTSTRAP : `certs ${result.created ? 'rotate' : 'status'}`
    return caReport(dir, verb, certificate, step, { ...result, request: null })
  }
  const request = caRequestPath(dir)
  const next = commandIn(dir, 'pki import CERTIFICATE CHAIN')
  return {
    json: { ...result, ca: null, file: caCertificatePath(dir), request, next },
    text: successText(`${verb} the request in ${request}. Have it signed as a subordinate CA.`, result.notices, next),
  }
}

export function importCaReport(dir: string, imported: ImportedCa, fromNode: boolean): Report {
  const { certificate, chain, nodes, ...result } = imported
  const first = fromNode ? 'node import --from-cluster' : BOOTSTRAP
  const step = nodes === 0 ? first : `certs ${result.outcome === 'renewed' ? 'rotate' : 'status'}`
  return caReport(dir, IMPORT_VERBS[result.outcome], certificate, step, { ...result, chain: chain.map(caJson) })
}

function caReport<T extends { notices: string[] }>(dir: string, verb: string, ca: Certificate, step: string, json: T) {
  const [file, next] = [caCertificatePath(dir), commandIn(dir, step)]
  const facts = `${ca.subject}, ${describeKey(ca.publicKey)}, valid until ${day(ca.notAfter)}`
  return {
    json: { ...json, ca: caJson(ca), file, next },
    text: successText(`${verb} the kubelet CA in ${file}: ${facts}`, json.notices, next),
  }
}

function commandIn(dir: string, step: string): string {
  return `certlet ${step}${dir === '.' ? '' : ` --dir ${shellWord(dir)}`}`
}

export function rotationReport(report: RotationReport, dryRun: boolean): Report {
  const { status = null, ended = null, ca, rollout, apiServers, notices, plan, failed } = report
  const nodes = runReport(rollout, false)
  const summary = status
    ? `The rotation to ${status.to} is at the stage "${status.stage}": ${status.detail}.`
    : `The rotation is ${ended}. The CA is ${ca.subject}, valid until ${day(ca.notAfter)}.`
  const lines = plan
    ? [...plan, ...notices.map(noticeLine), DRY_RUN]
    : [
        ...(rollout.nodes.length > 0 ? [nodes.text] : []),
        ...apiServers.flatMap(({ name, awayMs }) =>
          awayMs === null ? [] : `The API server on ${name} was down for ${formatDuration(awayMs)}.`,
        ),
        `${failed ? colour.red('✖') : colour.green('✔')} ${printable(summary)}`,
        ...notices.map(noticeLine),
        ...(status ? [nextLine(status.next)] : []),
      ]
  return {
    json: { ...nodes.json, dryRun, ca: caJson(ca), rotation: status, ended, apiServers, notices, plan },
    text: lines.join('\n'),
    failed,
  }
}
