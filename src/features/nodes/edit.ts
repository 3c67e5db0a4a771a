import { openSigner } from '../../core/authority/signer.js'
import type { Context } from '../../core/context/context.js'
import { refuseLossyRewrite } from '../../core/folder/config/config-file.js'
import { checkNode } from '../../core/folder/config/schema.js'
import { ClusterFolder } from '../../core/folder/folder.js'
import {
  hasLogin,
  isManagedByCertlet,
  manageByCertletCommand,
  managerOf,
  usesSigner,
} from '../../core/folder/managers.js'
import type { NodeSpec } from '../../core/folder/model.js'
import { certificateManagerOf, ENROLL_HINT } from '../../core/managers/certificate-manager.js'
import { refuseForeignCa } from '../../core/node/ca-files.js'
import type { RemoteNode } from '../../core/node/remote-node.js'
import type { RunReport } from '../../core/rollout/result.js'
import { findNode, selectNodes } from '../../core/rollout/select.js'
import { namesOf } from '../../lib/collections.js'
import { asCertletError, CertletError, InputError } from '../../lib/errors.js'
import { revokeAgent } from '../enrollment/index.js'
import { type ChangeManagerOptions, changeManager, getsCaKey, syncCaFiles } from '../kubelet-certs/index.js'
import { refreshInventoryConfigMap } from '../signer/index.js'
import { recordNode } from './entries.js'
import { refuseLosingLastKey } from './secrets/ca-keys.js'
import { removeSecretsFrom } from './secrets/cleanup.js'
import { REMOVE_SECRETS, secretsOn } from './secrets/records.js'

interface EditOptions extends Omit<ChangeManagerOptions, 'to'> {
  /** An undefined value removes the field from the entry. */
  given: Partial<NodeSpec>
}

export interface EditReport {
  nodes: NodeSpec[]
  changes: { field: string; from: unknown; to: unknown }[]
  /** Whether the certificate no longer has the names that the entry calls for. */
  needsRotation: boolean
  notices: string[]
  /** The rollout, if nodes were to move to or from the signer. */
  moved?: RunReport
}

function singleName({ names, resume }: EditOptions): string | undefined {
  const [name] = names
  return names.length === 1 && !resume && !/[*?]/.test(name ?? '') ? name : undefined
}

/** Only these edits need Kubernetes. The others should not wait for its API. */
export function involvesSigner(dir: string, options: EditOptions): boolean {
  const name = singleName(options)
  return (
    name === undefined || options.given.managedBy === 'signer' || usesSigner(findNode(ClusterFolder.open(dir), name))
  )
}

/** Changes one entry, moves nodes to or from the signer, or both. */
export async function editNodes(context: Context, options: EditOptions): Promise<EditReport> {
  const { folder } = context
  refuseLossyRewrite(folder.dir)
  const { managedBy, ...fields } = options.given
  const to = managedBy === 'agent' ? undefined : managedBy
  const name = singleName(options)
  const hasFields = Object.keys(fields).length > 0
  if (name !== undefined && !(to && (await mustMove(context, { ...findNode(folder, name), ...fields }, to))))
    return editEntry(context, name, options)
  if (!to || (name === undefined && hasFields)) {
    const cause = 'only --managed-by signer and --managed-by certlet take several nodes, with no other change'
    throw new InputError('usage', cause, 'Name one node.')
  }

  // The entry comes first, since the move may need the new target, and the signer the new names.
  const edited =
    name !== undefined && hasFields ? (await editEntry(context, name, { ...options, given: fields })).changes : []
  const before = selectNodes(folder, options)
  const moved = await changeManager(context, { ...options, to })
  const current = (spec: NodeSpec): NodeSpec => folder.find(spec.name) ?? spec
  const planned = new Set(namesOf(moved.nodes.filter(({ plan }) => plan?.length)))
  const changes = before.flatMap((spec) => {
    const now = planned.has(spec.name) ? to : managerOf(current(spec))
    return now === managerOf(spec) ? [] : { node: spec.name, field: 'managedBy', from: managerOf(spec), to: now }
  })
  return { nodes: before.map(current), changes: [...edited, ...changes], needsRotation: false, notices: [], moved }
}

/** A node that is recorded as certlet's must move too if its kubelet has serverTLSBootstrap on. */
async function mustMove(context: Context, spec: NodeSpec, to: ChangeManagerOptions['to']): Promise<boolean> {
  if (to === 'signer' || usesSigner(spec)) return true
  if (!hasLogin(spec)) return false
  const facts = await context.connections.use(spec, (node) => node.inspect()).catch(asCertletError)
  context.progress.finish(spec.name)
  if (!(facts instanceof CertletError)) return facts.kubelet.serverTlsBootstrap
  context.progress.warn(`${spec.name}: its kubelet could not be checked: ${facts.message}`)
  return false
}

/** Logs in to the node only to install or remove the CA key. */
async function editEntry(context: Context, name: string, { given, caKeyFile }: EditOptions): Promise<EditReport> {
  const { folder } = context
  const before = findNode(folder, name)
  const node = checkNode({ ...before, ...given })
  if (usesSigner(before) && !hasLogin(node)) {
    const message = `the kubelet of ${node.name} uses the signer, and would ignore what an agent installs`
    throw new InputError('server-tls-bootstrap', message, `First: ${manageByCertletCommand(node.name)}`)
  }
  await context.connections.refuseSharedTargets([node])
  if (given.hostKey) refuseSharedHostKey(folder.nodes, node)
  const valueIn = (spec: NodeSpec, field: keyof NodeSpec): unknown =>
    field === 'managedBy' ? managerOf(spec) : (spec[field] ?? null)
  const changes = (Object.keys(given) as (keyof NodeSpec)[])
    .map((field) => ({ field, from: valueIn(before, field), to: valueIn(node, field) }))
    .filter(({ from, to }) => JSON.stringify(from) !== JSON.stringify(to))

  const { pin, holdsCaKey } = folder.state.get(node.name)
  // A node that certlet has never logged in to gets its CA files with its first certificate.
  const promoted = hasLogin(node) && pin !== undefined && before.role === 'worker' && node.role === 'control-plane'
  const mayHoldKey = holdsCaKey === true || (pin !== undefined && getsCaKey(context, before))
  // Once an agent manages the node, certlet no longer logs in, so the key must go now.
  const demoted = mayHoldKey && (hasLogin(node) ? given.role === 'worker' : hasLogin(before))
  const keyPem =
    promoted && getsCaKey(context, node) ? (await openSigner(folder, caKeyFile, context.prompter)).keyPem : undefined
  if (demoted) await refuseLosingLastKey(context, [node], caKeyFile)

  if (!context.dryRun) {
    const { pkiDir } = folder.settingsOf(before)
    // No later command would look in the old pkiDir. The next rotation puts the key into the new one.
    if (holdsCaKey && hasLogin(before) && pkiDir !== folder.settingsOf(node).pkiDir) {
      await removeCaKey(context, { ...node, pkiDir }, caKeyFile).catch(
        failWith(`${node.name} would keep the CA key in ${pkiDir}`),
      )
    }
    // Recorded first, so that doctor reports the key if its removal fails.
    if (demoted) await folder.state.update(node.name, { holdsCaKey: true })
    await recordNode(context, node)
    if (given.managedBy === 'certlet') await revokeAgent(folder, node.name)
    if (node.target !== before.target) await folder.state.update(node.name, { address: undefined })
    await refreshInventoryConfigMap(context)
    const failLate = (problem: string, command: string) =>
      failWith(`the entry of ${node.name} is changed, but ${problem}`, `Fix that, then run: ${command} ${node.name}`)
    if (promoted) {
      await installCaFiles(context, node, keyPem).catch(
        failLate('its CA files are not in place', 'certlet certs rotate --if-needed'),
      )
    }
    if (demoted)
      await removeCaKey(context, node, caKeyFile).catch(failLate('it still holds the CA key', REMOVE_SECRETS))
  }
  const renamed = changes.some(({ field }) => field === 'target' || field === 'extraSans')
  const notices = managerNotices(folder, before, node)
  if (renamed && !isManagedByCertlet(node))
    notices.push(`Its certificate gets the new names ${certificateManagerOf(node)?.nextRenewal}.`)
  if (renamed && usesSigner(node) && !context.cluster.api)
    notices.push('A signer in a pod learns the new names only when you run this with --kubeconfig.')
  return { nodes: [node], changes, needsRotation: renamed && isManagedByCertlet(node), notices }
}

/** Two machines with one host key could enroll under each other's name. */
function refuseSharedHostKey(nodes: readonly NodeSpec[], { name, hostKey }: NodeSpec): void {
  const owner = nodes.find((other) => other.name !== name && other.hostKey === hostKey)
  if (!owner) return
  const hint =
    'Check whose key it is. Machines cloned from one image need new ones: remove theirs, and run ssh-keygen -A'
  throw new InputError('shared-host-key', `that is the host key of ${owner.name}`, hint)
}

function managerNotices(folder: ClusterFolder, before: NodeSpec, node: NodeSpec): string[] {
  const { enrollment, holdsCaKey } = folder.state.get(node.name)
  if (hasLogin(before))
    return hasLogin(node) || enrollment ? [] : [`Nothing renews its certificate until you run, ${ENROLL_HINT}`]
  if (!hasLogin(node)) return holdsCaKey ? [`It may still hold the CA key: ${REMOVE_SECRETS} ${node.name}`] : []
  if (usesSigner(node)) return []
  return [`Its agent is refused from now on, so turn that off. Then: certlet node bootstrap ${node.name}`]
}

async function installCaFiles(context: Context, spec: NodeSpec, keyPem: string | undefined): Promise<void> {
  const install = async (node: RemoteNode): Promise<string[]> => {
    const { ca } = await node.inspect()
    refuseForeignCa(ca, context.cas)
    return syncCaFiles(context, node, ca, keyPem)
  }
  const warnings = await context.connections.use(spec, install).finally(() => context.progress.finish(spec.name))
  for (const warning of warnings) context.progress.warn(`${spec.name}: ${warning}`)
}

async function removeCaKey(context: Context, spec: NodeSpec, caKeyFile: string | undefined): Promise<void> {
  for (const holder of secretsOn(context.folder, [{ ...spec, managedBy: 'certlet' }])) {
    const { notices, error } = await removeSecretsFrom(context, { holder, why: 'demoted' }, { caKeyFile })
    for (const notice of notices) context.progress.warn(`${spec.name} ${notice}`)
    context.progress.finish(spec.name)
    if (error) throw error
  }
}

/** A `catch` handler that says what the failure means for the edit. */
function failWith(consequence: string, ownHint?: string): (cause: unknown) => never {
  return (cause) => {
    const { code, message, hint } = asCertletError(cause)
    throw new CertletError(code, `${consequence}: ${message}`, ownHint ?? hint, { cause })
  }
}
