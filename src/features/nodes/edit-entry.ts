import { openSigner } from '../../core/authority/signer.js'
import type { Context } from '../../core/context/context.js'
import { checkNode } from '../../core/folder/config/schema.js'
import {
  hasLogin,
  isManagedByCertlet,
  manageByCertletCommand,
  managerOf,
  usesSigner,
} from '../../core/folder/managers.js'
import type { NodeSpec } from '../../core/folder/model.js'
import { certificateManagerOf } from '../../core/managers/managers.js'
import { refuseForeignCa } from '../../core/node/ca-files.js'
import { findNode } from '../../core/rollout/select.js'
import { asCertletError, CertletError, InputError } from '../../lib/errors.js'
import { revokeAgent } from '../enrollment/index.js'
import { getsCaKey, refuseLosingLastKey, syncCaFiles } from '../kubelet-certs/index.js'
import { refreshInventoryConfigMap } from '../signer/index.js'
import { recordNode } from './bootstrap.js'
import { findCaKeys, removeCaKeys } from './secrets/ca-keys.js'
import { takeCaKeysBack } from './secrets/cleanup.js'
import { holdersOf, REMOVE_SECRETS } from './secrets/records.js'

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

/** Changes a node's entry. It reaches the node only to hand over the CA key, or to take it back. */
export async function edit(context: Context, { name, given, caKeyFile }: EditOptions): Promise<EditReport> {
  const { folder, dryRun } = context
  const before = findNode(folder, name)
  const node = checkNode({ ...before, ...given })
  if (usesSigner(before) && !hasLogin(node)) {
    const message = `the kubelet of ${node.name} asks the signer, and would ignore what an agent installs`
    throw new InputError('server-tls-bootstrap', message, `First: ${manageByCertletCommand(node.name)}`)
  }
  await context.connections.refuseSharedTargets([node])
  if (given.hostKey) refuseSharedHostKey(folder.nodes, node)
  const shown = (spec: NodeSpec, field: keyof NodeSpec): unknown =>
    field === 'managedBy' ? managerOf(spec) : (spec[field] ?? null)
  const changes = (Object.keys(given) as (keyof NodeSpec)[])
    .map((field) => ({ field, from: shown(before, field), to: shown(node, field) }))
    .filter(({ from, to }) => JSON.stringify(from) !== JSON.stringify(to))

  const { pin, holdsCaKey } = folder.state.get(node.name)
  // A node that was never reached gets its CA files with its first certificate.
  const promoted = hasLogin(node) && pin !== undefined && before.role === 'worker' && node.role === 'control-plane'
  const mayHoldKey = holdsCaKey === true || (pin !== undefined && getsCaKey(context, before))
  // Once an agent manages the node, certlet would no longer log in to take the key back.
  const demoted = mayHoldKey && (hasLogin(node) ? given.role === 'worker' : hasLogin(before))
  const keyPem =
    promoted && getsCaKey(context, node) ? (await openSigner(folder, caKeyFile, context.prompter)).keyPem : undefined
  if (demoted) await refuseLosingLastKey(context, [node], caKeyFile)

  if (!dryRun) {
    if (holdsCaKey && hasLogin(before)) await emptyOldPkiDir(context, before, node, caKeyFile)
    // So that doctor reports the key if it does not come back.
    if (demoted) await folder.state.update(node.name, { holdsCaKey: true })
    await recordNode(context, node)
    if (given.managedBy === 'certlet') await revokeAgent(folder, node.name)
    if (node.target !== before.target) await folder.state.update(node.name, { address: undefined })
    await refreshInventoryConfigMap(context)
    if (promoted) await giveCaFiles(context, node, keyPem)
    if (demoted) await takeKeyBack(context, node, caKeyFile)
  }
  const renamed = changes.some(({ field }) => field === 'target' || field === 'extraSans')
  const notices = noticesOf(context, before, node)
  if (renamed && !isManagedByCertlet(node))
    notices.push(`Its certificate follows ${certificateManagerOf(node)?.nextRenewal}.`)
  if (renamed && usesSigner(node) && !context.cluster.api)
    notices.push('A signer in a pod knows the new names only once you run this with --kubeconfig.')
  return { node, changes, needsRotation: renamed && isManagedByCertlet(node), notices }
}

/** Either machine could enroll under the other's name. */
function refuseSharedHostKey(nodes: readonly NodeSpec[], { name, hostKey }: NodeSpec): void {
  const twin = nodes.find((other) => other.name !== name && other.hostKey === hostKey)
  if (!twin) return
  const hint =
    'Check whose key it is. Machines cloned from one image need new ones: remove theirs, and run ssh-keygen -A'
  throw new InputError('shared-host-key', `that is the host key of ${twin.name}`, hint)
}

function noticesOf({ folder }: Context, before: NodeSpec, node: NodeSpec): string[] {
  if (usesSigner(node)) return []
  const steward = certificateManagerOf(node)
  if (!steward) {
    if (hasLogin(before)) return []
    return [
      `Its ${managerOf(before)} is refused from now on, so turn that off. Then: certlet node bootstrap ${node.name}`,
    ]
  }
  const memory = folder.state.get(node.name)
  const notices: string[] = []
  if (hasLogin(before) && steward.notEnrolled(memory))
    notices.push(`Nothing renews its certificate until you run, ${steward.setupHint}`)
  if (memory.holdsCaKey && !hasLogin(before))
    notices.push(`It may still hold the CA key: ${REMOVE_SECRETS} ${node.name}`)
  return notices
}

async function giveCaFiles(context: Context, spec: NodeSpec, keyPem: string | undefined): Promise<void> {
  try {
    await context.connections.use(spec, async (node) => {
      const { ca } = await node.inspect()
      refuseForeignCa(ca, context.cas)
      for (const warning of await syncCaFiles(context, node, ca, keyPem))
        context.progress.warn(`${spec.name}: ${warning}`)
    })
  } catch (cause) {
    throw halfDone(spec, 'its CA files are not in place', `certlet certs rotate --if-needed ${spec.name}`, cause)
  } finally {
    context.progress.finish(spec.name)
  }
}

async function takeKeyBack(context: Context, spec: NodeSpec, caKeyFile: string | undefined): Promise<void> {
  const { progress } = context
  for (const holder of holdersOf(context.folder, [{ ...spec, managedBy: 'certlet' }])) {
    const { notices, error } = await takeCaKeysBack(context, holder, caKeyFile)
    for (const notice of notices) progress.warn(`${spec.name} ${notice}`)
    progress.finish(spec.name)
    if (error) throw halfDone(spec, 'it still holds the CA key', `${REMOVE_SECRETS} ${spec.name}`, error)
  }
}

/** No later command would look there. The next rotation puts the key into the new folder. */
async function emptyOldPkiDir(
  context: Context,
  before: NodeSpec,
  node: NodeSpec,
  caKeyFile: string | undefined,
): Promise<void> {
  const { pkiDir } = context.folder.settingsOf(before)
  if (pkiDir === context.folder.settingsOf(node).pkiDir) return
  const { progress } = context
  await context.connections
    .use({ ...node, pkiDir, managedBy: 'certlet' }, async (remote) => {
      const notices = await removeCaKeys(context, remote, await findCaKeys(context, remote), { caKeyFile })
      for (const notice of notices) progress.warn(`${node.name} ${notice}`)
    })
    .catch((cause: unknown) => {
      const { code, message, hint } = asCertletError(cause)
      throw new CertletError(code, `${node.name} would keep the CA key in ${pkiDir}: ${message}`, hint, { cause })
    })
    .finally(() => progress.finish(node.name))
  await context.folder.state.update(node.name, { holdsCaKey: undefined })
}

function halfDone(spec: NodeSpec, undone: string, command: string, cause: unknown): CertletError {
  const { code, message } = asCertletError(cause)
  const hint = `Once that is mended, run: ${command}`
  return new CertletError(code, `the entry of ${spec.name} is changed, but ${undone}: ${message}`, hint, { cause })
}
