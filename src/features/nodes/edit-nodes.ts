import type { Context } from '../../core/context/context.js'
import { refuseLossyRewrite } from '../../core/folder/config/config-file.js'
import { ClusterFolder } from '../../core/folder/folder.js'
import { isManagedByCertlet, managerOf, usesSigner } from '../../core/folder/managers.js'
import type { NodeSpec } from '../../core/folder/model.js'
import type { RunReport } from '../../core/rollout/result.js'
import { findNode, selectNodes } from '../../core/rollout/select.js'
import { InputError } from '../../lib/errors.js'
import { hasStrayed, type MoveOptions, move } from '../kubelet-certs/index.js'
import { type EditReport, edit } from './edit-entry.js'

export interface EditsOptions extends Omit<MoveOptions, 'to'> {
  /** An undefined value takes the field out of the entry. */
  given: Partial<NodeSpec>
}

export interface EditsReport extends Omit<EditReport, 'node'> {
  nodes: NodeSpec[]
  /** Set if nodes were moved to or from the signer, or were to be. */
  moved?: RunReport
}

function onlyName({ names, resume }: EditsOptions): string | undefined {
  const [name] = names
  return names.length === 1 && !resume && !/[*?]/.test(name ?? '') ? name : undefined
}

/** Other edits have no use for Kubernetes, and do not wait for it. */
export function concernsSigner(dir: string, options: EditsOptions): boolean {
  const name = onlyName(options)
  if (name === undefined || options.given.managedBy === 'signer') return true
  return usesSigner(findNode(ClusterFolder.open(dir), name))
}

/** Changes one entry, and moves nodes where --managed-by takes more than that. */
export async function editNodes(context: Context, options: EditsOptions): Promise<EditsReport> {
  refuseLossyRewrite(context.folder.dir)
  const { given, caKeyFile } = options
  const { managedBy: to, ...fields } = given
  const name = onlyName(options)
  const hasFields = Object.keys(fields).length > 0
  const editOne = async (name: string, given: Partial<NodeSpec>): Promise<EditsReport> => {
    const { node, ...report } = await edit(context, { name, given, caKeyFile })
    return { nodes: [node], ...report }
  }
  const canMove = to === 'signer' || to === 'certlet'
  if (name === undefined && (hasFields || !canMove)) {
    const cause = 'only --managed-by signer and --managed-by certlet take several nodes, with no other change'
    throw new InputError('usage', cause, 'Name one node.')
  }
  if (
    name !== undefined &&
    !(canMove && (await mustMove(context, { ...findNode(context.folder, name), ...fields }, to)))
  )
    return editOne(name, given)

  // First, since the move may need the new target, and the signer the new names.
  const edited = name !== undefined && hasFields ? await editOne(name, fields) : undefined
  const before = selectNodes(context.folder, options)
  const moved = await move(context, { ...options, to: to === 'signer' ? to : 'certlet' })
  const nodes = before.map((spec) => context.folder.find(spec.name) ?? spec)
  const planned = new Set(moved.nodes.filter(({ plan }) => plan?.length).map((result) => result.name))
  const changes = before.flatMap((spec) => {
    const now = planned.has(spec.name) ? to : managerOf(context.folder.find(spec.name) ?? spec)
    return now === managerOf(spec) ? [] : { node: spec.name, field: 'managedBy', from: managerOf(spec), to: now }
  })
  return { nodes, changes: [...(edited?.changes ?? []), ...changes], needsRotation: false, notices: [], moved }
}

async function mustMove(context: Context, spec: NodeSpec, to: MoveOptions['to']): Promise<boolean> {
  return to === 'signer' || usesSigner(spec) || (isManagedByCertlet(spec) && (await hasStrayed(context, spec)))
}
