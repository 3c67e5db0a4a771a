import type { Facts } from '../../../core/node/facts.js'
import { refuseHalfDoneUpgrade } from '../../../core/node/guards.js'
import type { RemoteNode } from '../../../core/node/remote-node.js'
import type { NodeResult } from '../../../core/rollout/result.js'
import { renewPair, renewPairWithMode } from '../renew.js'
import type { Renewal } from '../renewal.js'
import type { KubeletChange } from '../switch-pair.js'
import { confirmInterruptedMove, ModeChange } from './change.js'
import type { ConfigEdit } from './config-file.js'
import { addOwnFlag, removeOwnFlag } from './extra-args.js'
import { inspectMode, type ModeFacts } from './facts.js'

/** Gives the node a fresh pair, and leaves its kubelet reading that, now and after upgrades. */
export async function turnToFiles(renewal: Renewal, facts: ModeFacts): Promise<NodeResult> {
  const { node } = renewal
  const { restart, force } = renewal.options
  const { flagFile, kubelet, ownFlag } = facts
  // The mode is off already: a killed run turned it off, or the kubelet's installer did.
  if (!kubelet.serverTlsBootstrap && (ownFlag === false || flagFile.obstacle)) {
    const result = await renewPair(renewal)
    if (!result.error && !result.plan) await confirmInterruptedMove(node, facts)
    return result
  }
  if (flagFile.obstacle) throw flagFile.obstacle
  if (restart && !force) refuseHalfDoneUpgrade(facts)
  const mode = new ModeChange(node, facts, { bootstrap: false, text: addOwnFlag(flagFile.text, false), restart })
  return renewPairWithMode(renewal, mode)
}

/** The change back to kubelet.crt, for a kubelet that a move to the signer left down. A reboot ends the node's own watch. */
export async function planUndoOfMove(node: RemoteNode, facts: Facts): Promise<KubeletChange | undefined> {
  const { leftDown, unsettled } = facts.lastRestart
  if (!leftDown || !unsettled || !facts.kubelet.serverTlsBootstrap) return undefined
  const mode = await inspectMode(node)
  if (!mode.ownFlag) return undefined
  return new ModeChange(node, mode, { bootstrap: false, text: addOwnFlag(mode.flagFile.text, false), restart: true })
}

/**
 * Takes certlet's flag out, so that the kubelet's own configuration decides again; with `config`, that turns
 * serverTLSBootstrap off. Undefined if there is nothing to take out.
 */
export function planFlagRemoval(
  node: RemoteNode,
  facts: ModeFacts,
  newPair: boolean,
  config?: ConfigEdit,
): KubeletChange | undefined {
  const { flagFile, kubelet } = facts
  const text = removeOwnFlag(flagFile.text)
  if (text === flagFile.text && !config && !kubelet.serverTlsBootstrap) return undefined
  const bootstrap = facts.bootstrapByConfig && !config
  const restart = bootstrap !== kubelet.serverTlsBootstrap || (newPair && !bootstrap)
  return new ModeChange(node, facts, { bootstrap, text, config, restart })
}
