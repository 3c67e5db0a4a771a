// From serverTLSBootstrap back to kubelet.crt.
import type { Change } from '../node/change.js'
import { pin, unpin } from '../node/extra-args.js'
import type { Facts } from '../node/facts.js'
import { refuseHalfDoneUpgrade } from '../node/guards.js'
import { ModeChange } from '../node/mode-change.js'
import { inspectMode, type ModeFacts } from '../node/mode-facts.js'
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

/** For a kubelet that a move to the signer left down, on a node that could not undo that, as after a reboot. */
export async function undoingMove(node: RemoteNode, facts: Facts): Promise<Change<Sighting> | undefined> {
  const { leftDown, unsettled } = facts.lastRestart
  if (!leftDown || !unsettled || !facts.kubelet.serverTlsBootstrap) return undefined
  const mode = await inspectMode(node)
  if (!mode.pinned) return undefined
  return new ModeChange(node, mode, { bootstrap: false, text: pin(mode.flagFile.text, false), restart: true })
}

/** Takes certlet's flag out, so that the kubelet's own configuration decides again. Undefined if there is none. */
export function unpinning(node: RemoteNode, facts: ModeFacts, newPair: boolean): Change<Sighting> | undefined {
  const { flagFile, kubelet, bootstrapUnpinned: bootstrap } = facts
  const text = unpin(flagFile.text)
  if (text === flagFile.text && !kubelet.serverTlsBootstrap) return undefined
  const restart = bootstrap !== kubelet.serverTlsBootstrap || (newPair && !bootstrap)
  return new ModeChange(node, facts, { bootstrap, text, restart })
}
