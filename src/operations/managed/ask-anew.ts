// A signer's node in a rollout: certlet keeps its CA files, and has its kubelet ask for the certificate.
import { knownCas, readCaHistory } from '../../cluster/ca-rotation.js'
import { asksSigner } from '../../cluster/managers.js'
import type { NodeSpec } from '../../cluster/model.js'
import type { CertletError } from '../../errors.js'
import { refuseForeignCa } from '../../node/ca-files.js'
import { judgeChain } from '../../node/health.js'
import { lookIfListening } from '../../node/probe.js'
import type { RemoteNode } from '../../node/remote-node.js'
import type { Certificate, Chain } from '../../x509/certificate.js'
import { planCaFiles, refuseResendingKey, syncCaFiles } from '../ca-sync.js'
import type { RenewOptions } from '../decide.js'
import { askAnew } from '../kubelet-mode.js'
import { rememberMachine } from '../memory.js'
import { type NodeResult, summarise } from '../result.js'
import type { Run } from '../run.js'
import { guardNewIssuer } from '../trust/client-guard.js'
import type { Visit } from '../visit.js'
import { refuseAlias } from './cannot-renew.js'
import { expectedOfSigned } from './signed.js'
import { signer } from './signer.js'

export interface Asking extends RenewOptions {
  keyPem: string | undefined
  ifNeeded: boolean
  /** In a CA rotation: the CA that the new certificate must be from. */
  issuer: Certificate | undefined
  /** Why asking would be in vain, if it would. */
  obstacle: CertletError | undefined
}

export async function serveSigned(run: Run, node: RemoteNode, visit: Visit, asking: Asking): Promise<NodeResult> {
  const { name } = node.spec
  const { readOnly } = run.options
  visit.step('looking')
  const facts = await node.inspect()
  if (!asking.replaceCa) refuseForeignCa(facts.ca, run.cas)
  if (!asking.force) refuseResendingKey(run, node, facts.ca)
  const files = readOnly ? planCaFiles(run, node, facts.ca, asking.keyPem).plan : []
  if (!readOnly) {
    // First, so that a control plane has the key of the CA that signs whatever the signer does.
    await rememberMachine(run, node, facts)
    visit.warnings.push(...(await syncCaFiles(run, node, facts.ca, asking.keyPem)))
  }
  const served = (await lookIfListening(node, facts))?.chain
  const detail = whyNot(run, node.spec, served, asking)
  if (detail === undefined && asking.obstacle) throw asking.obstacle
  if (detail === undefined) refuseAlias(run, name, facts.kubelet.nodeName)
  if (detail === undefined)
    visit.warnings.push(...(await guardNewIssuer(run, node, facts, { ...asking, changesMode: true })))
  const result: NodeResult =
    detail === undefined
      ? await askAnew(run, node, visit, { ...(asking.issuer && { issuer: asking.issuer }), force: asking.force })
      : { name, outcome: 'skipped', detail, certificate: served && summarise(served[0]) }
  return readOnly ? { ...result, plan: [...files, ...(result.plan ?? [])] } : result
}

function whyNot(run: Run, spec: NodeSpec, served: Chain | undefined, asking: Asking): string | undefined {
  const { issuer, ifNeeded, restart } = asking
  if (issuer) {
    if (!served) return 'it serves no certificate now'
    if (served[0].isSignedBy(issuer)) return 'it has a certificate of the CA that signs'
    const earlier = knownCas(readCaHistory(run.folder.dir))
    if (!earlier.some(({ certificate }) => served[0].isSignedBy(certificate)))
      return 'its certificate is from no kubelet CA of this folder'
  } else if (ifNeeded && served && judgeChain(served, expectedOfSigned(run, spec, served[0])).status === 'ok') {
    return 'its certificate is ok'
  }
  return restart ? undefined : `it renews ${signer.occasion}`
}

/** A signer's node needs no login, unless it is known as a control plane that may hold the CA key. */
export function excuseFor({ folder }: Run): (spec: NodeSpec, error: CertletError) => string | undefined {
  return (spec, { message }) => {
    const { pin, holdsCaKey } = folder.memory.get(spec.name)
    const needed = holdsCaKey || (spec.role === 'control-plane' && pin !== undefined)
    return asksSigner(spec) && !needed ? `its signer renews it, and its login does not work: ${message}` : undefined
  }
}
