// From serverTLSBootstrap back to kubelet.crt.
import type { Change } from '../node/change.js'
import { pin, unpin } from '../node/extra-args.js'
import { refuseHalfDoneUpgrade } from '../node/guards.js'
import { ModeChange } from '../node/mode-change.js'
import type { ModeFacts } from '../node/mode-facts.js'
import type { Sighting } from '../node/probe.js'
import type { RemoteNode } from '../node/remote-node.js'
import type { RestartOptions } from './decide.js'
import type { Renewal } from './renew.js'
import type { NodeResult } from './result.js'
import type { Visit } from './visit.js'

/** Gives the node a fresh pair, and leaves its kubelet reading that, now and after upgrades. */
export function turnToFiles(
  renewal: Renewal,
  node: RemoteNode,
  visit: Visit,
  facts: ModeFacts,
  { restart, force }: RestartOptions,
): Promise<NodeResult> {
  const { flagFile, kubelet, pinned } = facts
  // A run that was killed got this far, or the kubelet's installer did.
  if (!kubelet.serverTlsBootstrap && (pinned === false || flagFile.obstacle)) return renewal.renew(node, visit)
  if (flagFile.obstacle) throw flagFile.obstacle
  if (restart && !force) refuseHalfDoneUpgrade(facts)
  const mode = new ModeChange(node, facts, { bootstrap: false, text: pin(flagFile.text, false), restart })
  return renewal.renewAlong(mode, node, visit)
}

/** Takes certlet's flag out, so that the kubelet's own configuration decides again. Undefined if there is none. */
export function unpinning(node: RemoteNode, facts: ModeFacts, newPair: boolean): Change<Sighting> | undefined {
  const { flagFile, kubelet, bootstrapUnpinned: bootstrap } = facts
  const text = unpin(flagFile.text)
  if (text === flagFile.text && !kubelet.serverTlsBootstrap) return undefined
  const restart = bootstrap !== kubelet.serverTlsBootstrap || (newPair && !bootstrap)
  return new ModeChange(node, facts, { bootstrap, text, restart })
}
