import { checkCaKey } from '../cluster/ca-store.js'
import type { NodeSpec } from '../cluster/model.js'
import { InputError } from '../errors.js'
import { CaFiles } from '../node/ca-files.js'
import type { CaFacts } from '../node/facts.js'
import type { RemoteNode } from '../node/remote-node.js'
import type { Run } from './run.js'

/** The role is the operator's word: nothing on a node can earn it the key. */
export function getsCaKey(run: Run, { role }: NodeSpec): boolean {
  return role === 'control-plane' && run.folder.settings.caKeyOnControlPlanes
}

export function planCaFiles(run: Run, { spec }: RemoteNode, facts: CaFacts, keyPem: string | undefined): CaFiles {
  const key = getsCaKey(run, spec) ? keyPem : undefined
  return new CaFiles(facts, { cas: run.cas, controlPlane: spec.role === 'control-plane', key })
}

/** Brings a node's CA files to what its role calls for. Where they are so already, it runs no command. Returns warnings. */
export async function syncCaFiles(
  run: Run,
  node: RemoteNode,
  facts: CaFacts,
  keyPem: string | undefined,
): Promise<string[]> {
  const { memory } = run.folder
  const holdsKey = getsCaKey(run, node.spec) && keyPem !== undefined
  // Noted before the key leaves and cleared after it is back, so that the record never says too little.
  if (holdsKey) await memory.update(node.spec.name, { holdsCaKey: true })
  const files = planCaFiles(run, node, facts, keyPem)
  await files.apply(node)
  if (!holdsKey) await memory.update(node.spec.name, { holdsCaKey: undefined })
  return files.warnings
}

/** Refuses to take the CA key from these nodes if no other copy is known. */
export function refuseLosingLastKey(run: Run, from: readonly NodeSpec[], keyFile: string | undefined): void {
  const { dir, nodes, memory } = run.folder
  const holders = nodes.filter(({ name }) => memory.get(name).holdsCaKey)
  const [last] = holders
  const [ca] = run.cas.bundle
  if (!last || holders.some(({ name }) => !from.some((spec) => spec.name === name))) return
  try {
    checkCaKey(dir, keyFile, ca)
  } catch (cause) {
    throw new InputError(
      'last-ca-key',
      `${last.name} may hold the only copy of the CA key`,
      `Show that there is another with --ca-key-file, or copy kubelet-ca.key from that node into pki/ first.`,
      { cause },
    )
  }
}
