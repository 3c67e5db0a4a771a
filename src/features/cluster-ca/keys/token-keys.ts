import { commandOf } from '../../../core/node/transaction.js'
import { type Certificate, matchesKey } from '../../../lib/x509/certificate.js'
import { type Member, tokenKeyFilesOf } from '../../cluster-certs/index.js'
import source from './token-keys.sh?raw'

/** The file of a service-account key that is a copy of the key of one of `cas`, if there is one. */
export async function findTokenKeyOf({ node, pki }: Member, cas: readonly Certificate[]): Promise<string | undefined> {
  const paths = tokenKeyFilesOf(pki)
  if (paths.length === 0) return undefined
  const entry = commandOf(paths.map((path) => ['emit_token_key', path]))
  const reply = await node.run({ entry, uses: ['common'], sources: [source] })
  return paths.find((path) => {
    const key = reply.publicKey(`token-key ${path}`)
    return key && cas.some((ca) => matchesKey(ca, key))
  })
}
