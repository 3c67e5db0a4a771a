import type { Context } from '../../../core/context/context.js'
import { hasLogin, manageByCertletCommand, whyNoLogin } from '../../../core/folder/managers.js'
import type { NodeSpec } from '../../../core/folder/model.js'
import { neverHadCertificate } from '../../../core/managers/certificate-manager.js'
import type { RemoteNode } from '../../../core/node/remote-node.js'
import { mapNodes } from '../../../core/rollout/each-node.js'
import { CertletError } from '../../../lib/errors.js'
import { withNodeName } from '../errors.js'
import { controlPlanesOf } from '../verifiers/control-planes.js'
import type { DesiredFiles } from './desired-files.js'
import { type ApiServer, inspectApiServer, whyRequestFails } from './inspect.js'
import { MANIFEST } from './manifest.js'

/** A control plane that runs an API server. */
export interface ControlPlaneNode {
  spec: NodeSpec
  server: ApiServer
  ready: boolean
  /** Undefined if its files need no change. */
  desired: DesiredFiles | undefined
}

export type FilePlanner = (node: RemoteNode, server: ApiServer) => Promise<DesiredFiles | undefined>

/** Reads every known control plane that has joined. Each that cannot be read or edited is in `failures`. */
export async function surveyControlPlanes(
  { folder, cluster, connections, progress, timeoutMs }: Context,
  planFiles?: FilePlanner,
  lockTimeoutMs = timeoutMs,
) {
  const recorded = controlPlanesOf({ folder, cluster })
  const hasJoined = (spec: NodeSpec): boolean =>
    cluster.node(spec.name) !== undefined || !neverHadCertificate(spec, folder.state.get(spec.name))
  const failures = recorded.filter((spec) => !hasLogin(spec) && hasJoined(spec)).map(noLogin)

  async function read(node: RemoteNode): Promise<ControlPlaneNode[]> {
    const { spec } = node
    const server = await inspectApiServer(node, lockTimeoutMs)
    if (!server && cluster.node(spec.name)?.controlPlane) throw noApiServer(`it has no ${MANIFEST}`)
    if (!server) return []
    const desired = await planFiles?.(node, server)
    return [{ spec, server, desired, ready: (await whyRequestFails(node, server.manifest, '/readyz')) === undefined }]
  }

  const found = await mapNodes(progress, recorded.filter(hasLogin), (spec) =>
    connections.use(spec, read).catch((error: unknown) => {
      failures.push(withNodeName(spec.name, error))
      return []
    }),
  )
  // Those whose API server is down come first: restarting them takes nothing away.
  return { controlPlanes: found.flat().sort((a, b) => Number(a.ready) - Number(b.ready)), failures }
}

export function noApiServer(why: string): CertletError {
  const hint = 'certlet edits static pods as kubeadm writes them. For any other API server: certlet trust apply --print'
  return new CertletError('no-api-server', why, hint)
}

function noLogin(spec: NodeSpec): CertletError {
  const cause = `${spec.name}: ${whyNoLogin(spec)}, and cannot read or edit its API server`
  const hint = `Set its API server by hand, as certlet trust apply --print shows, or take the node back: ${manageByCertletCommand(spec.name)}`
  return new CertletError('not-managed', cause, hint)
}
