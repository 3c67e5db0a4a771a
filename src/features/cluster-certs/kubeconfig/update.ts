// `cluster kubeconfig --update`: a new login, and the cluster's present CAs, in a kubeconfig that is in use.
import { statSync } from 'node:fs'
import { writeDurably } from '../../../core/folder/storage/durable.js'
import { InputError } from '../../../lib/errors.js'
import { printable, quoted } from '../../../lib/text.js'
import { sharesCa } from '../../../lib/x509/ca-identity.js'
import { toPem } from '../../../lib/x509/certificate.js'
import { identityOf } from '../../../lib/x509/subject.js'
import { bundleFor } from '../ca/targets.js'
import { issuerOf } from '../inventory/life.js'
import type { CaState } from '../status/ca-state.js'
import { readOwnKubeconfig } from '../status/own-kubeconfig.js'

/**
 * Finds the entries of `path` that log in to this cluster as `user`, and returns the function that gives them a new
 * certificate and key (PEM), and this cluster's present CAs. So a wrong file is refused before anything is signed.
 */
export async function prepareUpdate(path: string, user: string, { known, target }: CaState) {
  const { logins, clusters } = await readOwnKubeconfig({ kubeconfig: path })
  if (!statSync(path).isFile())
    throw new InputError('bad-kubeconfig', `${printable(path)} is not a file`, 'Name a file.')
  const matching = logins.filter(
    ({ chain }) => chain[0] && identityOf(chain[0]).user === user && issuerOf(chain, known),
  )
  if (matching.length === 0) {
    const cause = `${printable(path)} has no certificate of this cluster's for the user ${quoted(user)}`
    throw new InputError('no-such-login', cause, 'Name its user with --as, or leave out --update for a new kubeconfig.')
  }
  const names = matching.map((login) => login.user)
  const cas = new Map<string, string>()
  for (const { name, cas: held } of clusters.filter((cluster) => sharesCa(cluster.cas, known))) {
    const wanted = toPem(target ? bundleFor(target, held) : held)
    if (wanted !== toPem(held)) cas.set(name, wanted)
  }
  return async (pair: { certificate: string; key: string }): Promise<void> => {
    const [{ readConfigFile }, { withLogin }] = await Promise.all([
      import('../../../lib/kube/kubeconfig-file.js'),
      import('../../../lib/kube/kubeconfig-logins.js'),
    ])
    const text = await readConfigFile(path, `the kubeconfig ${printable(path)}`)
    writeDurably(path, withLogin({ path, text }, names, pair, cas), 0o600)
  }
}
