import { openSigner } from '../authority/signer.js'
import type { NodeSpec } from '../cluster/model.js'
import { checkNode } from '../cluster/schema.js'
import { asCertletError, CertletError } from '../errors.js'
import { refuseForeignCa, takeCaKeyBack } from '../node/ca-files.js'
import { recordNode } from './bootstrap.js'
import { getsCaKey, refuseLosingLastKey, syncCaFiles } from './ca-sync.js'
import type { Run } from './run.js'
import { findNode } from './select.js'

export interface EditOptions {
  name: string
  /** An undefined value takes the field out of the entry. */
  given: Partial<NodeSpec>
  caKeyFile: string | undefined
}

export interface EditReport {
  node: NodeSpec
  changes: { field: string; from: unknown; to: unknown }[]
  /** Whether the certificate no longer has the names that the entry calls for. */
  needsRotation: boolean
}

/** Changes a node's entry. Only a change of role reaches the node, to hand over the CA key or take it back. */
export async function edit(run: Run, { name, given, caKeyFile }: EditOptions): Promise<EditReport> {
  const { folder, options } = run
  const before = findNode(folder, name)
  const node = checkNode({ ...before, ...given })
  await run.refuseSharedTargets([node])
  const changes = (Object.keys(given) as (keyof NodeSpec)[])
    .map((field) => ({ field, from: before[field] ?? null, to: node[field] ?? null }))
    .filter(({ from, to }) => JSON.stringify(from) !== JSON.stringify(to))

  const { pin, holdsCaKey } = folder.memory.get(node.name)
  // A node that was never reached gets its CA files with its first certificate.
  const promoted = pin !== undefined && before.role === 'worker' && node.role === 'control-plane'
  const demoted = given.role === 'worker' && holdsCaKey === true
  const keyPem =
    promoted && getsCaKey(run, node) ? (await openSigner(folder, caKeyFile, options.prompter)).keyPem : undefined
  if (demoted) await refuseLosingLastKey(run, [node], caKeyFile)

  if (!options.readOnly) {
    await recordNode(run, node)
    if (node.target !== before.target) await folder.memory.update(node.name, { address: undefined })
    if (promoted || demoted) await applyRole(run, node, keyPem)
  }
  return { node, changes, needsRotation: changes.some(({ field }) => field === 'target' || field === 'extraSans') }
}

async function applyRole(run: Run, spec: NodeSpec, keyPem: string | undefined): Promise<void> {
  try {
    await run.visit(spec, async (node) => {
      const { ca } = await node.inspect()
      if (spec.role === 'worker') {
        await takeCaKeyBack(node, ca, run.cas)
        await run.folder.memory.update(spec.name, { holdsCaKey: undefined })
      } else {
        refuseForeignCa(ca, run.cas)
        for (const warning of await syncCaFiles(run, node, ca, keyPem))
          run.options.progress.warn(`${spec.name}: ${warning}`)
      }
    })
  } catch (cause) {
    const { code, message } = asCertletError(cause)
    const undone = spec.role === 'worker' ? 'it still holds the CA key' : 'its CA files are not in place'
    const hint = `Once that is mended, run: certlet certs rotate --if-needed ${spec.name}`
    throw new CertletError(code, `${spec.name} is recorded as ${spec.role}, but ${undone}: ${message}`, hint, { cause })
  } finally {
    run.options.progress.finish(spec.name)
  }
}
