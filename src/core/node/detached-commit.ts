// A commit whose script runs to its end on the node, or goes back, even if the line to it breaks.
import { asCertletError, CertletError } from '../../lib/errors.js'
import type { Commitment } from './change.js'
import { type RemoteNode, wasDropped } from './remote-node.js'
import type { Reply } from './reply.js'

export interface DetachedCommit {
  /** Fails on a node that has the change already. */
  send(): Promise<Reply>
  read(reply: Reply): Commitment
  /** Looks at the node. Undefined if the change is not there. */
  find(): Promise<Commitment | undefined>
  /** The code of a script that could go neither forward nor back. */
  stuck: string
  /** Whether a commit that came to nothing may have restarted something, so that the way back needs proof. */
  disturbs: boolean
}

export async function commitDetached(node: RemoteNode, commit: DetachedCommit): Promise<Commitment> {
  try {
    return commit.read(await commit.send())
  } catch (thrown) {
    const error = asCertletError(thrown)
    if (wasDropped(error)) return afterDrop(node, commit, error)
    if (['timeout', 'bad-reply', commit.stuck].includes(error.code)) return unknown(error)
    throw error
  }
}

/** A mere look could overtake a script that has yet to take the lock. Of two commits, only one can happen. */
async function afterDrop(node: RemoteNode, commit: DetachedCommit, error: CertletError): Promise<Commitment> {
  try {
    await node.reconnect()
    const again = await commit.send().catch(() => undefined)
    const found = again ? commit.read(again) : await commit.find()
    if (found) return found
  } catch {
    return unknown(error)
  }
  const message = `${error.message}, during the commit, which did not take effect`
  const cause = new CertletError(error.code, message, 'Run this again.')
  if (commit.disturbs) return { state: 'reverted', cause }
  throw cause
}

function unknown({ code, message }: CertletError): Commitment {
  const hint = 'The node finishes the change or undoes it by itself. Run this again to see which.'
  return { state: 'unknown', cause: new CertletError(code, `${message}, during the commit`, hint) }
}
