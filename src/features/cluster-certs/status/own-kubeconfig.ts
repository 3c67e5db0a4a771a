// The operator's own kubeconfig. It is read, and never used: the API is reached through a control plane.
import { isNamed, type KubeOptions } from '../../../core/context/cluster-api.js'
import { InputError, messageOf } from '../../../lib/errors.js'
import type { KubeconfigLogin } from '../../../lib/kube/kubeconfig-logins.js'
import { kubeconfigPaths } from '../../../lib/kube/locate.js'
import { quoted } from '../../../lib/text.js'
import { judgeDates } from '../inventory/judge.js'
import { issuerOf } from '../inventory/life.js'
import type { CaFile } from '../model.js'
import type { StatusRow } from './report.js'

type Login = Pick<KubeconfigLogin, 'file' | 'chain' | 'problem'>

/** Every login by certificate in the files that kubectl would read. */
export async function readOwnLogins({ kubeconfig, context }: Partial<KubeOptions>): Promise<KubeconfigLogin[]> {
  const paths = kubeconfigPaths(kubeconfig)
  if (paths.length === 0 && context === undefined) return []
  const [{ readKubeconfigFile }, { loginsOf }] = await Promise.all([
    import('../../../lib/kube/kubeconfig-file.js'),
    import('../../../lib/kube/kubeconfig-logins.js'),
  ])
  const files = await Promise.all(paths.map(readKubeconfigFile))
  if (context !== undefined && !files.some(({ contexts }) => contexts?.some(({ name }) => name === context)))
    throw new InputError('bad-kubeconfig', `there is no context ${quoted(context)}`, 'Check --context.')
  return loginsOf(files, context)
}

const isSignedByCluster = ({ chain }: Pick<Login, 'chain'>, ca: Pick<CaFile, 'certificates'>): boolean =>
  issuerOf(chain, ca.certificates) !== undefined

/** A file that a flag names must be readable. The shell's is only reported, so that it cannot hide the cluster. */
export async function ownKubeconfigRows(kube: KubeOptions, ca: CaFile, now: Date): Promise<StatusRow[]> {
  try {
    const logins = chooseLogins(await readOwnLogins(kube), ca, kube.context !== undefined)
    return logins.map((login) => rowOf(login, ca, now))
  } catch (error) {
    if (isNamed(kube)) throw error
    return [rowOf({ file: kubeconfigPaths(undefined).join(', '), chain: [], problem: messageOf(error) }, ca, now)]
  }
}

/** The context's login. If no flag chose that, and it is another cluster's or a token, those that this CA signed. */
function chooseLogins(logins: readonly KubeconfigLogin[], ca: CaFile, isChosen: boolean): KubeconfigLogin[] {
  const current = logins.find(({ isCurrent }) => isCurrent)
  const own = logins.filter((login) => isSignedByCluster(login, ca))
  if (current && (isChosen || own.includes(current))) return [current]
  if (isChosen) return []
  return current?.problem && own.length === 0 ? [current] : own
}

function rowOf(login: Login, ca: CaFile, now: Date): StatusRow {
  const [certificate] = login.chain
  const row = {
    node: '',
    kind: 'kubeconfig',
    name: 'kubeconfig',
    path: login.file,
    certificate,
    inUse: undefined,
  } as const
  if (!certificate) return { ...row, status: 'unreadable', detail: login.problem ?? 'it holds no certificate' }
  if (!isSignedByCluster(login, ca)) return { ...row, status: 'untrusted', detail: "this cluster's CA did not sign it" }
  return { ...row, ...judgeDates(certificate, now, ca) }
}
