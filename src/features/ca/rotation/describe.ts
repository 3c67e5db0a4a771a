import { existsSync } from 'node:fs'
import { relative } from 'node:path'
import { describeStage } from '../../../core/ca-rotation/describe.js'
import { stageAfter, stagesAhead } from '../../../core/ca-rotation/order.js'
import type { RotationStage } from '../../../core/ca-rotation/stages.js'
import type { KnownCa, Rotation } from '../../../core/folder/ca-rotation.js'
import { keptKeyPath } from '../../../core/folder/ca-store.js'
import { day } from '../../../lib/text.js'

export const PKI_ROTATE = 'certlet pki rotate'

export function rotationStatus(rotation: Rotation) {
  const { stage, path, began, from, to } = rotation
  const subjects = { from: from.certificate.subject, to: to.certificate.subject }
  return { stage, path, began, ...subjects, ...describeStage(rotation, PKI_ROTATE) }
}

/** Shown before the first node is changed. */
export function outageWarning({ path, from }: Rotation): string | undefined {
  if (path === 'expired') {
    return `the old CA expired on ${day(from.certificate.notAfter)}, so clients reject every kubelet until they have the new pki/kubelet-ca.crt`
  }
  if (path !== 'compromised') return undefined
  return (
    'no overlap: from its restart, each kubelet is rejected by every client that verifies, until that client has the new ' +
    'pki/kubelet-ca.crt. For logs, exec and metrics that is the rest of the rollout, plus about a minute for each API ' +
    'server. Until then clients still trust the stolen key. Pods keep running. A larger --max-unavailable shortens it'
  )
}

export function whyNoCrossCertificate({ from }: Rotation): string {
  if (from.key === 'lost') return 'the old key is lost'
  return from.certificate.pathLength === 0 ? 'the old CA has path length 0' : 'the old CA is not a root'
}

/** Tells the operator where the key of a CA that does not sign is kept. */
export function keyLocationNotices(
  dir: string,
  role: 'old' | 'new' | 'abandoned',
  { certificate, key }: KnownCa,
): string[] {
  const path = keptKeyPath(dir, certificate)
  if (key === 'lost') {
    return ['A control plane that held the old key keeps it as kubelet-ca.key.replaced-TIME; delete that by hand.']
  }
  if (!existsSync(path)) return []
  return [`The ${role} CA's key is kept as ${relative(dir, path)}, which git ignores and certlet never deletes.`]
}

/** The steps from this stage to the next stop, for a dry run. */
export function plannedSteps(rotation: Rotation, clients: boolean): string[] {
  const everyone = clients ? 'every node, then the API servers (each restarts) and metrics-server' : 'every node'
  const cross = rotation.toChain.length > 0 ? ', with a cross-certificate,' : ''
  const reissue = `issue from the new CA${cross} to each node that is not on it, and restart its kubelet`
  const revert = 'issue from the old CA to each node that is not on it, and restart its kubelet'
  const publish = `give the bundle of both CAs to ${everyone}`
  const steps: Record<RotationStage, string> = {
    publishing: publish,
    waiting: 'wait for --clients-ready',
    reissuing: reissue,
    overlap: reissue,
    retiring: `remove the old CA from ${everyone}`,
    republishing: publish,
    reverting: revert,
    withdrawing: `remove the new CA from ${everyone}`,
  }
  const stops = rotation.stage === 'publishing' && stageAfter(rotation) === 'waiting'
  const ahead = stagesAhead(rotation).map((stage) => steps[stage])
  return stops ? [...ahead, 'stop until every client has the bundle'] : ahead
}
