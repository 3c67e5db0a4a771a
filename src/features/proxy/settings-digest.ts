// A node notes which proxy settings it was last given, so that an older checkout does not take them back.
import { createHash } from 'node:crypto'
import type { Context } from '../../core/context/context.js'
import { folderBehind } from '../../core/folder/folder-behind.js'
import type { RemoteNode } from '../../core/node/remote-node.js'
import { nodeTemplate } from '../../core/node/script.js'
import type { ProxyConfig } from './config.js'
import type { ProxyFacts } from './node/facts.js'
import { ENV_FILE } from './node/files.js'

const NONE = 'none'

/** Of what the operator states. The password, and the NO_PROXY entries that certlet works out, are no part of it. */
function digestOf(wanted: ProxyConfig | undefined): string {
  if (!wanted) return NONE
  const stated = [wanted.https?.origin, wanted.http?.origin, wanted.noProxy.toSorted(), wanted.ca]
  return createHash('sha256').update(JSON.stringify(stated)).digest('hex').slice(0, 16)
}

const hasFiles = ({ files }: ProxyFacts): boolean => files.get(ENV_FILE)?.owner === 'certlet'

export function refuseOlderSettings(
  context: Context,
  { spec }: RemoteNode,
  facts: ProxyFacts,
  wanted: ProxyConfig | undefined,
): void {
  const { hasProxy, proxySettings = hasProxy ? undefined : NONE } = context.folder.state.get(spec.name)
  const noted = facts.settingsDigest
  // With no note, only the folder's memory tells a checkout from before "proxy set" from one after "proxy unset".
  const isUnknown =
    noted === undefined ? !wanted && !hasProxy && hasFiles(facts) : ![digestOf(wanted), proxySettings].includes(noted)
  if (!isUnknown) return
  throw folderBehind(
    `another checkout has ${noted === NONE ? 'removed' : 'changed'} its proxy settings, and this one would undo that`,
    'If certlet.yaml is right as it is: certlet proxy apply --force NAME',
  )
}

/** Returns the digest, once the node has these settings. */
export async function noteSettings(
  node: RemoteNode,
  facts: ProxyFacts,
  wanted: ProxyConfig | undefined,
): Promise<string> {
  const digest = digestOf(wanted)
  const noted = facts.settingsDigest
  const neverHadOne = digest === NONE && noted === undefined && !hasFiles(facts)
  if (digest !== noted && !neverHadOne)
    await node.runAgainIfDropped('note_proxy_settings', { digest, readme: nodeTemplate('README') })
  return digest
}
