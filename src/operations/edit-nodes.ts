import { refuseLossyRewrite } from '../cluster/config-file.js'
import { ClusterFolder } from '../cluster/folder.js'
import { asksSigner, isRotatedHere, managerOf } from '../cluster/managers.js'
import type { NodeSpec } from '../cluster/model.js'
import { InputError } from '../errors.js'
import { type EditReport, edit } from './edit.js'
import { hasStrayed, type MoveOptions, move } from './kubelet-mode-move.js'
import type { RunReport } from './result.js'
import type { Run } from './run.js'
import { findNode, selectNodes } from './select.js'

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
  return asksSigner(findNode(ClusterFolder.open(dir), name))
}

/** Changes one entry, and moves nodes where --managed-by takes more than that. */
export async function editNodes(run: Run, options: EditsOptions): Promise<EditsReport> {
  refuseLossyRewrite(run.folder.dir)
  const { given, caKeyFile } = options
  const { managedBy: to, ...fields } = given
  const name = onlyName(options)
  const hasFields = Object.keys(fields).length > 0
  const editOne = async (name: string, given: Partial<NodeSpec>): Promise<EditsReport> => {
    const { node, ...report } = await edit(run, { name, given, caKeyFile })
    return { nodes: [node], ...report }
  }
  const canMove = to === 'signer' || to === 'certlet'
  if (name === undefined && (hasFields || !canMove)) {
    const cause = 'only --managed-by signer and --managed-by certlet take several nodes, with no other change'
    throw new InputError('usage', cause, 'Name one node.')
  }
  if (name !== undefined && !(canMove && (await mustMove(run, { ...findNode(run.folder, name), ...fields }, to))))
    return editOne(name, given)

  // First, since the move may need the new target, and the signer the new names.
  const edited = name !== undefined && hasFields ? await editOne(name, fields) : undefined
  const before = selectNodes(run.folder, options)
  const moved = await move(run, { ...options, to: to === 'signer' ? to : 'certlet' })
  const nodes = before.map((spec) => run.folder.find(spec.name) ?? spec)
  const planned = new Set(moved.nodes.filter(({ plan }) => plan?.length).map((result) => result.name))
  const changes = before.flatMap((spec) => {
    const now = planned.has(spec.name) ? to : managerOf(run.folder.find(spec.name) ?? spec)
    return now === managerOf(spec) ? [] : { node: spec.name, field: 'managedBy', from: managerOf(spec), to: now }
  })
  return { nodes, changes: [...(edited?.changes ?? []), ...changes], needsRotation: false, notices: [], moved }
}

async function mustMove(run: Run, spec: NodeSpec, to: MoveOptions['to']): Promise<boolean> {
  return to === 'signer' || asksSigner(spec) || (isRotatedHere(spec) && (await hasStrayed(run, spec)))
}
