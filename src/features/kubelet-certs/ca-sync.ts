import type { Context } from '../../core/context/context.js'
import { checkCaKey } from '../../core/folder/ca-store.js'
import type { NodeSpec } from '../../core/folder/model.js'
import { CaFiles, type DesiredCaFiles, includesCa, ownerOfHeldKey } from '../../core/node/ca-files.js'
import type { CaFacts } from '../../core/node/facts.js'
import type { RemoteNode } from '../../core/node/remote-node.js'
import { tryOr } from '../../lib/errors.js'
import type { Certificate } from '../../lib/x509/certificate.js'

/** Only the recorded role counts, so that a node cannot claim the key. */
export function getsCaKey(context: Context, { role }: NodeSpec): boolean {
  return role === 'control-plane' && context.folder.settings.caKeyOnControlPlanes
}

function hasCopyOfKey({ folder, cas }: Context, ca: Certificate): boolean {
  // Unless Vault signs, this run has opened the signing CA's key. A rotation records where the other keys are.
  const signs = ca.fingerprint === cas.bundle[0].fingerprint
  if (!folder.settings.vault && (signs || cas.keyStatusOf(ca) !== undefined)) return true
  return tryOr(false, () => checkCaKey(folder.dir, undefined, ca) === 'matches')
}

/** The CA whose key the node holds, if no other copy of that is known. */
function lastCopyOn(context: Context, facts: CaFacts): Certificate | undefined {
  const held = ownerOfHeldKey(facts, context.cas)
  return held && !hasCopyOfKey(context, held) ? held : undefined
}

/** True if the node should have the key, but its transport would expose it. */
function isKeyWithheld(context: Context, node: RemoteNode, keyPem: string | undefined): boolean {
  return keyPem !== undefined && getsCaKey(context, node.spec) && !node.transport.privateInput
}

export function planCaFiles(context: Context, node: RemoteNode, facts: CaFacts, keyPem: string | undefined): CaFiles {
  const withheld = isKeyWithheld(context, node, keyPem)
  const key = getsCaKey(context, node.spec) && !withheld ? keyPem : undefined
  // A key that was sent earlier, over a safer transport, stays on the node.
  const desired = { cas: context.cas, controlPlane: node.spec.role === 'control-plane', key, keepKey: withheld }
  const files =
    key === undefined && lastCopyOn(context, facts) ? keepingLastCopy(facts, desired) : new CaFiles(facts, desired)
  files.requirePrivateInput(node)
  if (withheld && ownerOfHeldKey(facts, context.cas)?.fingerprint !== context.cas.bundle[0].fingerprint) {
    files.warnings.push(
      `the CA key was not sent, as --via ${node.spec.via} would expose it. Keep a copy with certlet pki backup; ` +
        'caKeyOnControlPlanes: false in certlet.yaml ends this notice',
    )
  }
  return files
}

function keepingLastCopy(facts: CaFacts, desired: DesiredCaFiles): CaFiles {
  // The key stays in place while its CA is in the bundle, and is set aside after that.
  const files = new CaFiles(facts, { ...desired, cas: { ...desired.cas, keyStatusOf: () => 'lost' }, keepKey: true })
  files.warnings.push(
    'it keeps a CA key of which no other copy is known. Save that key if you need it, then delete kubelet-ca.key* there',
  )
  return files
}

/** Gives a node the CA files for its role, with no command if it has them. Returns warnings. */
export async function syncCaFiles(
  context: Context,
  node: RemoteNode,
  facts: CaFacts,
  keyPem: string | undefined,
): Promise<string[]> {
  const { state } = context.folder
  const withheld = isKeyWithheld(context, node, keyPem)
  const holdsKey = getsCaKey(context, node.spec) && keyPem !== undefined && !withheld
  // Recorded before the key is sent and cleared after it is removed, so that no holder is ever missing from the record.
  if (holdsKey) await state.update(node.spec.name, { holdsCaKey: true }, { restamp: !facts.hasKey })
  const files = planCaFiles(context, node, facts, keyPem)
  await files.apply(node)
  const kept = withheld ? ownerOfHeldKey(facts, context.cas) : lastCopyOn(context, facts)
  const stays = kept && includesCa(context.cas.bundle, kept)
  if (!holdsKey) await state.update(node.spec.name, { holdsCaKey: stays || undefined })
  return files.warnings
}
