import { openSigner } from '../authority/signer.js'
import { asksSigner, hasLogin, isRotatedHere, managerOf, takeBack } from '../cluster/managers.js'
import type { NodeSpec } from '../cluster/model.js'
import { checkNode } from '../cluster/schema.js'
import { asCertletError, CertletError, InputError } from '../errors.js'
import { refuseForeignCa, takeCaKeyBack } from '../node/ca-files.js'
import { recordNode } from './bootstrap.js'
import { getsCaKey, refuseLosingLastKey, syncCaFiles } from './ca-sync.js'
import { stewardOf } from './managed/steward.js'
import { dismissAgent } from './managed/take-back.js'
import type { Run } from './run.js'
import { findNode } from './select.js'
import { refreshMirror } from './trust/mirror.js'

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
  /** What the operator has yet to do, or should know. */
  notices: string[]
}

/** Changes a node's entry. Only a change of role reaches the node, to hand over the CA key or take it back. */
export async function edit(run: Run, { name, given, caKeyFile }: EditOptions): Promise<EditReport> {
  const { folder, options } = run
  const before = findNode(folder, name)
  const node = checkNode({ ...before, ...given })
  if (asksSigner(before) && !hasLogin(node)) {
    const message = `the kubelet of ${node.name} asks the signer, and would ignore what an agent installs`
    throw new InputError('server-tls-bootstrap', message, `First: ${takeBack(node.name)}`)
  }
  await run.refuseSharedTargets([node])
  if (given.hostKey) refuseSharedHostKey(folder.nodes, node)
  const shown = (spec: NodeSpec, field: keyof NodeSpec): unknown =>
    field === 'managedBy' ? managerOf(spec) : (spec[field] ?? null)
  const changes = (Object.keys(given) as (keyof NodeSpec)[])
    .map((field) => ({ field, from: shown(before, field), to: shown(node, field) }))
    .filter(({ from, to }) => JSON.stringify(from) !== JSON.stringify(to))

  const { pin, holdsCaKey } = folder.memory.get(node.name)
  // A node that was never reached gets its CA files with its first certificate.
  const promoted = hasLogin(node) && pin !== undefined && before.role === 'worker' && node.role === 'control-plane'
  const demoted = hasLogin(node) && given.role === 'worker' && holdsCaKey === true
  const keyPem =
    promoted && getsCaKey(run, node) ? (await openSigner(folder, caKeyFile, options.prompter)).keyPem : undefined
  if (demoted) await refuseLosingLastKey(run, [node], caKeyFile)

  if (!options.readOnly) {
    await recordNode(run, node)
    if (given.managedBy === 'certlet') await dismissAgent(folder, node.name)
    if (node.target !== before.target) await folder.memory.update(node.name, { address: undefined })
    await refreshMirror(run)
    if (promoted || demoted) await applyRole(run, node, keyPem)
  }
  const renamed = changes.some(({ field }) => field === 'target' || field === 'extraSans')
  const notices = noticesOf(run, before, node)
  if (renamed && !isRotatedHere(node)) notices.push(`Its certificate follows ${stewardOf(node)?.occasion}.`)
  if (renamed && asksSigner(node) && !run.cluster)
    notices.push('A signer in a pod knows the new names only once you run this with --kubeconfig.')
  return { node, changes, needsRotation: renamed && isRotatedHere(node), notices }
}

/** Either machine could enroll under the other's name. */
function refuseSharedHostKey(nodes: readonly NodeSpec[], { name, hostKey }: NodeSpec): void {
  const twin = nodes.find((other) => other.name !== name && other.hostKey === hostKey)
  if (!twin) return
  const hint =
    'Check whose key it is. Machines cloned from one image need new ones: remove theirs, and run ssh-keygen -A'
  throw new InputError('shared-host-key', `that is the host key of ${twin.name}`, hint)
}

function noticesOf({ folder }: Run, before: NodeSpec, node: NodeSpec): string[] {
  if (asksSigner(node)) return []
  const steward = stewardOf(node)
  if (!steward) {
    if (hasLogin(before)) return []
    return [
      `Its ${managerOf(before)} is refused from now on, so turn that off. Then: certlet node bootstrap ${node.name}`,
    ]
  }
  const memory = folder.memory.get(node.name)
  const notices: string[] = []
  if (hasLogin(before) && steward.absence(memory))
    notices.push(`Nothing renews its certificate until you run, ${steward.begin}`)
  if (memory.holdsCaKey && (hasLogin(before) || before.role !== node.role))
    notices.push('It may still hold the CA key, which certlet can no longer take back: delete kubelet-ca.key there.')
  return notices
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
