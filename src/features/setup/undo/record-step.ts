import type { Context } from '../../../core/context/context.js'
import { checkNode } from '../../../core/folder/config/schema.js'
import { hasLogin, usesSigner } from '../../../core/folder/managers.js'
import type { NodeSpec, NodeState } from '../../../core/folder/model.js'
import { namesOf } from '../../../lib/collections.js'
import { sortNodes } from '../cluster-nodes.js'
import type { SetupOptions } from '../options.js'
import { apiOf, type Step } from '../step.js'

/** The nodes that an undo covers. */
export async function loginMembers(context: Context, { skipNodes }: SetupOptions): Promise<NodeSpec[]> {
  return sortNodes(context, await apiOf(context), skipNodes).members.filter(hasLogin)
}

/** The entries stay, as they hold the logins. Each is then as after an import, so that `setup` can start afresh. */
export function recordStep(options: SetupOptions): Step {
  async function apply(context: Context): Promise<undefined> {
    const { folder } = context
    const names = new Set(namesOf(await loginMembers(context, options)))
    await folder.editNodes((nodes) =>
      nodes.map((spec) =>
        names.has(spec.name) && usesSigner(spec) ? checkNode({ ...spec, managedBy: undefined }) : spec,
      ),
    )
    await folder.state.updateAll(new Map([...names].map((name) => [name, withoutCertificate(folder.state.get(name))])))
  }
  return { id: 'records', title: "Record in the folder that the nodes have nothing of certlet's", details: [], apply }
}

/** A node that keeps its proxy keeps its pin, without which the proxy's password could not be taken back. */
function withoutCertificate({ hasProxy, pin }: NodeState): NodeState {
  const certificate = { sans: undefined, kubeletVersion: undefined, awaitingRestart: undefined }
  return { ...certificate, holdsCaKey: undefined, mirrored: undefined, pin: hasProxy ? pin : undefined }
}
