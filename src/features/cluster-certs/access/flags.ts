import { existsSync } from 'node:fs'
import { resolve } from 'node:path'
import { repeatableFlag } from '../../../core/cli/flags.js'
import { kubeFlags } from '../../../core/cli/kube-flags.js'
import { givenLogin, type LoginFlags, loginFlags } from '../../../core/cli/login-flags.js'
import { connectionFlags } from '../../../core/cli/run-flags.js'
import { type RunFlags, withContext } from '../../../core/cli/with-context.js'
import type { Context } from '../../../core/context/context.js'
import { CONFIG } from '../../../core/folder/config/config-file.js'
import { ClusterFolder } from '../../../core/folder/folder.js'
import type { NodeSpec } from '../../../core/folder/model.js'
import { InputError } from '../../../lib/errors.js'
import { NAME_A_CONTROL_PLANE, namedControlPlanes } from './named.js'
import { accessFlagsOf } from './repeat-flags.js'

/** For every `cluster` command. */
export const clusterFlags = {
  'control-plane': repeatableFlag(
    'A control plane to log in to; repeat it for several. It needs no cluster folder, and the other nodes are found through it.',
    '[USER@]HOST[:PORT]',
  ),
  ...loginFlags,
  via: { ...loginFlags.via, summary: 'How to reach the nodes. By default, ssh. With pod, a kubeconfig is enough.' },
  ...connectionFlags,
  ...kubeFlags,
}

export interface ClusterFlags extends RunFlags, LoginFlags {
  'control-plane'?: string[] | undefined
}

export interface ClusterContext extends Context {
  /** From --control-plane. */
  readonly named?: readonly NodeSpec[]
  /** For the commands that this one suggests; see `accessFlagsOf`. */
  readonly accessFlags?: string
}

/** `withContext` for a command that needs no folder. Without pods, the API is reached through a control plane. */
export async function withCluster<T>(flags: ClusterFlags, work: (context: ClusterContext) => Promise<T>): Promise<T> {
  const typed = flags['control-plane'] ?? []
  const hasFolder = existsSync(resolve(flags.dir, CONFIG))
  if (typed.length === 0 && !hasFolder && flags.via !== 'pod') {
    const cause = `no control plane is named, and ${resolve(flags.dir)} is not a cluster folder`
    throw new InputError(
      'no-control-plane',
      cause,
      `${NAME_A_CONTROL_PLANE} Or give --via pod, or point --dir at a cluster folder.`,
    )
  }
  if (typed.length === 0) refuseLoginFlags({ ...flags, ...(flags.via === 'pod' && { via: undefined }) })
  const folder = hasFolder ? ClusterFolder.open(flags.dir) : ClusterFolder.none()
  const named = namedControlPlanes(folder, typed, givenLogin(flags))
  const accessFlags = accessFlagsOf(flags)
  const inCluster = async (context: Context): Promise<T> => {
    const controlPlanes = typed.length > 0 ? named : folder.nodes.filter(({ role }) => role === 'control-plane')
    const needsApi = controlPlanes.length > 0 && controlPlanes.every(({ via }) => via === 'pod')
    if (context.allByPod || needsApi) await context.cluster.connectForPods()
    return work({ ...context, named, accessFlags })
  }
  return withContext(flags, inCluster, { askCluster: false, folder })
}

function refuseLoginFlags(flags: LoginFlags): void {
  const given = (Object.keys(loginFlags) as (keyof LoginFlags)[]).find((name) => flags[name] !== undefined)
  if (!given) return
  const hint = "Add --control-plane, or change the login of the folder's nodes with certlet node edit."
  throw new InputError('usage', `--${given} applies only to --control-plane and the nodes found through it`, hint)
}
