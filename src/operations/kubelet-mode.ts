// Kubelets that ask the signer for their certificates.
import { asCertletError, CertletError } from '../errors.js'
import { pin } from '../node/extra-args.js'
import { halfDoneUpgrade, refuseHalfDoneUpgrade, refuseUnableToAsk } from '../node/guards.js'
import { staysDown } from '../node/last-restart.js'
import { ModeChange, otherIssuer } from '../node/mode-change.js'
import { inspectMode, type ModeFacts } from '../node/mode-facts.js'
import { shows } from '../node/pair-change.js'
import { lookIfListening, type Sighting } from '../node/probe.js'
import type { RemoteNode } from '../node/remote-node.js'
import { listed } from '../text.js'
import type { Certificate } from '../x509/certificate.js'
import { trustProblem } from '../x509/verify.js'
import { explainSilence } from './kubelet-mode-csr.js'
import { trustedFor } from './managed/trusted.js'
import { type NodeResult, type Outcome, resultOf } from './result.js'
import type { Run } from './run.js'
import type { Visit } from './visit.js'

export interface AskOptions {
  /** The CA that must sign the new certificate. */
  issuer?: Certificate | undefined
  /** Restart even in a half-done upgrade. */
  force: boolean
}

const AS_SIGNERS = { managedBy: 'signer' } as const

/** Has a signer-managed kubelet request a new certificate now. The old one comes back if none arrives that will do. */
export async function askAnew(run: Run, node: RemoteNode, visit: Visit, options: AskOptions): Promise<NodeResult> {
  const facts = await lookInTurn(run, node, visit)
  refuseUnableToAsk(facts, node.settings)
  if (!facts.kubelet.serverTlsBootstrap) {
    const hint = 'To turn it on again: certlet node edit NAME --managed-by signer'
    throw new CertletError('not-asking', 'the kubelet has serverTLSBootstrap off, so it asks no signer', hint)
  }
  const result = await ask(run, node, visit, facts, { ...options, text: facts.flagFile.text, outcome: 'rotated' })
  return { ...result, error: result.error ?? staysDown(facts) }
}

/** What a waiting node said would be old by its turn. */
export async function lookInTurn(run: Run, node: RemoteNode, visit: Visit): Promise<ModeFacts> {
  if (!run.options.readOnly) await visit.takeTurn()
  visit.step('looking')
  return inspectMode(node)
}

export interface Turned extends NodeResult {
  /** What is wrong with the certificate that it has. Unlike an error, this does not keep it from being recorded. */
  problem?: CertletError | undefined
}

/** Leaves the kubelet asking the signer, now and after upgrades. The caller records that, unless there is an error. */
export async function turnToSigner(
  run: Run,
  node: RemoteNode,
  visit: Visit,
  facts: ModeFacts,
  { force, recorded }: { force: boolean; recorded: boolean },
): Promise<Turned> {
  const { flagFile, kubelet, listener, pinned } = facts
  refuseUnableToAsk(facts, node.settings)
  if (kubelet.serverTlsBootstrap && !facts.lastRestart.leftDown) {
    const unfinished = pinned === true && (!recorded || facts.lastRestart.unsettled) && listener !== undefined
    const proof = listener && (await proveAsItIs(run, node, visit, facts).catch(asCertletError))
    // A configuration that is newer than the process may not be what it runs with.
    const mustProve = unfinished || halfDoneUpgrade(facts) !== undefined
    if (!(mustProve && proof instanceof CertletError)) {
      if (unfinished && !run.options.readOnly) await visit.settleAgain({ node, units: ['kubelet'] })
      // A node that was removed and is recorded again looks unfinished too, so no run is said to have been interrupted.
      const detail = 'its kubelet has serverTLSBootstrap on already'
      const sighting = proof instanceof CertletError ? undefined : proof || undefined
      const problem = proof instanceof CertletError ? shortfall(visit, proof) : undefined
      return { ...(await keep(run, node, visit, facts, sighting, recorded)), detail, problem }
    }
  }
  if (flagFile.obstacle) throw flagFile.obstacle
  return ask(run, node, visit, facts, { force, text: pin(flagFile.text, true), outcome: 'changed' })
}

async function proveAsItIs(run: Run, node: RemoteNode, visit: Visit, facts: ModeFacts): Promise<Sighting> {
  const served = await lookIfListening(node, facts)
  if (!served || !shows(served, facts.requested))
    throw new CertletError('not-proven', 'the kubelet serves no certificate that it asked for', '')
  judge(run, node, visit, facts, served, undefined)
  return served
}

/** A kubelet that has no certificate yet may be waiting for the very entry that this run records. */
function shortfall(visit: Visit, { code, message }: CertletError): CertletError | undefined {
  if (code !== 'not-proven')
    return new CertletError(code, message, 'Have it ask again: certlet certs rotate --include-signer NAME')
  visit.warnings.push(`${message} yet; to see when it does: certlet certs status`)
  return undefined
}

/** No restart. The flag still goes in, or an upgrade would bring back the cluster's setting. */
async function keep(
  run: Run,
  node: RemoteNode,
  visit: Visit,
  facts: ModeFacts,
  proof: Sighting | undefined,
  recorded: boolean,
): Promise<NodeResult> {
  const { name } = node.spec
  const { text, obstacle } = facts.flagFile
  if (obstacle) visit.warnings.push(`an upgrade may turn serverTLSBootstrap off: ${obstacle.message}`)
  const wanted = obstacle ? text : pin(text, true)
  const change =
    wanted === text ? undefined : new ModeChange(node, facts, { bootstrap: true, text: wanted, restart: false })
  if (run.options.readOnly) return { name, outcome: 'not-started', plan: change?.plan ?? [] }
  const applied = change && (await visit.apply(change))
  if (applied && applied.state !== 'staged') return resultOf(name, applied, 'changed')
  const outcome = recorded && !change ? 'skipped' : facts.listener ? 'changed' : 'installed'
  return proof ? resultOf(name, { state: 'proven', proof }, outcome) : { name, outcome }
}

async function ask(
  run: Run,
  node: RemoteNode,
  visit: Visit,
  facts: ModeFacts,
  { issuer, force, text, outcome }: AskOptions & { text: string | undefined; outcome: Outcome },
): Promise<NodeResult> {
  const { name } = node.spec
  if (!force) refuseHalfDoneUpgrade(facts)
  const change = new ModeChange(node, facts, {
    bootstrap: true,
    text,
    restart: true,
    trusted: issuer ? [issuer] : trustedFor(run, AS_SIGNERS),
    judge: (sighting) => judge(run, node, visit, facts, sighting, issuer),
  })
  if (run.options.readOnly) return { name, outcome: 'not-started', plan: change.plan }
  const began = Date.now()
  const result = resultOf(name, await visit.apply(change), outcome)
  if (result.outcome === 'installed')
    return { ...result, detail: 'the kubelet is not running, and will ask when it starts' }
  const nodeName = run.kubeNode(name)?.name ?? facts.kubelet.nodeName ?? name
  return { ...result, error: result.error && (await explainSilence(run, nodeName, began, result.error)) }
}

function judge(
  run: Run,
  { spec }: RemoteNode,
  visit: Visit,
  { kubelet }: ModeFacts,
  { chain }: Sighting,
  issuer: Certificate | undefined,
): void {
  const [leaf] = chain
  if (issuer && !leaf.isSignedBy(issuer)) throw otherIssuer(leaf)
  const problem = trustProblem(chain, [...trustedFor(run, AS_SIGNERS), ...(issuer ? [issuer] : [])], new Date())
  if (problem !== undefined)
    throw new CertletError('untrusted', `the kubelet's certificate does not verify: ${problem}`, otherIssuer(leaf).hint)
  const lacking = (names: readonly string[]): string[] => [...new Set(names)].filter((san) => !leaf.sans.includes(san))
  // kube-controller-manager signs what was asked for, and a kubelet asks for its Node's addresses alone.
  const byCluster = run.cas.clusterCas.some((ca) => leaf.isSignedBy(ca))
  const dialled = [
    ...(run.kubeNode(spec.name)?.addresses ?? []),
    ...kubelet.nodeIps.filter((ip) => !/^(::|0\.0\.0\.0)$/.test(ip)),
  ]
  const missing = lacking([...dialled, ...(byCluster ? [] : spec.extraSans)])
  if (missing.length > 0) {
    const hint = 'The signer adds extra SANs from its folder, or from the ConfigMap that --kubeconfig keeps up to date.'
    throw new CertletError('san-missing', `the kubelet's certificate lacks ${listed(missing, 5)}`, hint)
  }
  const warning = `with --approve-only its certificate cannot have ${listed(lacking(spec.extraSans), 5)}`
  if (lacking(spec.extraSans).length > 0 && !visit.warnings.includes(warning)) visit.warnings.push(warning)
}
