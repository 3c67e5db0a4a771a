import type { NodeSpec } from '../../core/folder/model.js'
import type { RolloutOptions } from '../../core/rollout/roll-out.js'
import type { OtherSigner } from './install/other-signer.js'

export interface SetupOptions extends RolloutOptions {
  /** The login for nodes whose entry gives none. */
  login: Partial<NodeSpec>
  apiServerTimeoutMs: number
  caKeyFile: string | undefined
  /** Restart a kubelet even if an upgrade looks half done. */
  force: boolean
  /** Names or patterns of the Nodes to leave as they are. */
  skipNodes: string[]
  /** The Node.js image of the signer and the renewer. */
  image: string | undefined
  allowCidrs: string[]
  allowDnsSuffixes: string[]
}

/** The options, completed by what the cluster runs now. */
export interface ResolvedOptions extends SetupOptions {
  image: string
  /** A signer that setup did not deploy, and leaves as it is. */
  otherSigner: OtherSigner | undefined
}
