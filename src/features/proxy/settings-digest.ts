// A node keeps a digest of the proxy settings that it last got, so that an older checkout does not undo them.
import { folderBehind } from '../../core/folder/folder-behind.js'
import type { NodeState } from '../../core/folder/model.js'
import type { RemoteNode } from '../../core/node/remote-node.js'
import { type NodeScript, nodeTemplate } from '../../core/node/script.js'
import type { ProxyFacts } from './node/facts.js'
import { ENV_FILE } from './node/files.js'
import source from './settings-digest.sh?raw'

const RECORD_DIGEST: NodeScript = { entry: 'record_settings_digest', sources: [source], uses: ['store'] }
const NONE = 'none'

const hasEnvFile = ({ files }: ProxyFacts): boolean => files.get(ENV_FILE)?.owner === 'certlet'

/** Refuses if the node has settings that are neither this checkout's, nor those that it last saw there. */
export function refuseOlderSettings(state: NodeState, facts: ProxyFacts, digest = NONE): void {
  const { hasProxy, proxySettings: lastSeen = hasProxy ? undefined : NONE } = state
  const onNode = facts.settingsDigest
  // Without a digest, only hasProxy tells a checkout from before "proxy set" from one after "proxy unset".
  const isUnknown =
    onNode === undefined ? digest === NONE && !hasProxy && hasEnvFile(facts) : ![digest, lastSeen].includes(onNode)
  if (!isUnknown) return
  throw folderBehind(
    `another checkout has ${onNode === NONE ? 'removed' : 'changed'} its proxy settings, and this one would undo that`,
    'If certlet.yaml is right as it is: certlet proxy apply --force NAME',
  )
}

/** Call it once the node has these settings, or without a digest once it has none. */
export async function recordSettingsDigest(node: RemoteNode, facts: ProxyFacts, digest = NONE): Promise<void> {
  const neverHadProxy = digest === NONE && facts.settingsDigest === undefined && !hasEnvFile(facts)
  if (digest !== facts.settingsDigest && !neverHadProxy)
    await node.run(RECORD_DIGEST, { digest, readme: nodeTemplate('README') })
}
