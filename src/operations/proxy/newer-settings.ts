// A node notes which proxy settings it was last given, so that an older checkout does not take them back.
import { createHash } from 'node:crypto'
import { CertletError } from '../../errors.js'
import type { ProxyFacts } from '../../node/proxy/facts.js'
import type { RemoteNode } from '../../node/remote-node.js'
import type { Run } from '../run.js'
import type { WantedProxy } from './wanted.js'

const NONE = 'none'

/** Of what the operator states. The password, and the NO_PROXY entries that certlet works out, are no part of it. */
function digestOf(wanted: WantedProxy | undefined): string {
  if (!wanted) return NONE
  const stated = [wanted.https?.origin, wanted.http?.origin, wanted.noProxy.toSorted(), wanted.ca]
  return createHash('sha256').update(JSON.stringify(stated)).digest('hex').slice(0, 16)
}

export function refuseOlderSettings(
  run: Run,
  { spec }: RemoteNode,
  { settingsDigest: noted }: ProxyFacts,
  wanted: WantedProxy | undefined,
): void {
  const { hasProxy, proxySettings = hasProxy ? undefined : NONE } = run.folder.memory.get(spec.name)
  if (noted === undefined || noted === digestOf(wanted) || noted === proxySettings) return
  throw new CertletError(
    'folder-behind',
    `another checkout has ${noted === NONE ? 'removed' : 'changed'} its proxy settings, and this one would undo that`,
    'Bring this checkout up to date (git pull). If certlet.yaml is right as it is: certlet proxy apply --force NAME',
  )
}

/** Returns the digest, once the node has these settings. */
export async function noteSettings(
  node: RemoteNode,
  { settingsDigest: noted, files }: ProxyFacts,
  wanted: WantedProxy | undefined,
): Promise<string> {
  const digest = digestOf(wanted)
  const neverHadOne = digest === NONE && noted === undefined && files.size === 0
  if (digest !== noted && !neverHadOne) await node.runAgainIfDropped('note_proxy_settings', { digest })
  return digest
}
