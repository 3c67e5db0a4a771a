// The operator's own kubeconfig. It is read, and never used: the API is reached through a control plane.
import { isNamed, type KubeOptions } from '../../../core/context/cluster-api.js'
import { InputError, messageOf } from '../../../lib/errors.js'
import type { KubeconfigCluster, KubeconfigLogin } from '../../../lib/kube/kubeconfig-logins.js'
import { kubeconfigPaths } from '../../../lib/kube/locate.js'
import { quoted } from '../../../lib/text.js'
import type { Certificate } from '../../../lib/x509/certificate.js'
import type { CaTarget } from '../ca/targets.js'
import { judgeDates } from '../inventory/judge.js'
import { describeEnd, issuerOf } from '../inventory/life.js'
import type { CaFile } from '../model.js'
import { outdatedCaOf, RETIRED_ISSUER } from './ca-state.js'
import type { StatusRow } from './report.js'

type Login = Pick<KubeconfigLogin, 'file' | 'chain' | 'problem'>
type Cas = { certificates: readonly Certificate[] }

interface OwnKubeconfig {
  logins: KubeconfigLogin[]
  clusters: KubeconfigCluster[]
}

/** Every login by certificate, and every cluster, in the files that kubectl would read. */
export async function readOwnKubeconfig({ kubeconfig, context }: Partial<KubeOptions>): Promise<OwnKubeconfig> {
  const paths = kubeconfigPaths(kubeconfig)
  if (paths.length === 0 && context === undefined) return { logins: [], clusters: [] }
  const [{ readKubeconfigFile }, { clustersOf, loginsOf }] = await Promise.all([
    import('../../../lib/kube/kubeconfig-file.js'),
    import('../../../lib/kube/kubeconfig-logins.js'),
  ])
  const files = await Promise.all(paths.map(readKubeconfigFile))
  if (context !== undefined && !files.some(({ contexts }) => contexts?.some(({ name }) => name === context)))
    throw new InputError('bad-kubeconfig', `there is no context ${quoted(context)}`, 'Check --context.')
  return { logins: await loginsOf(files, context), clusters: await clustersOf(files, context) }
}

const isSignedByCluster = ({ chain }: Pick<Login, 'chain'>, ca: Cas): boolean =>
  issuerOf(chain, ca.certificates) !== undefined

/** A file that a flag names must be readable. The shell's is only reported, so that it cannot hide the cluster. */
export async function ownKubeconfigRows(
  kube: KubeOptions,
  ca: CaFile,
  now: Date,
  target?: CaTarget,
): Promise<StatusRow[]> {
  try {
    const { logins, clusters } = await readOwnKubeconfig(kube)
    const isChosen = kube.context !== undefined
    const known = { certificates: [...ca.certificates, ...(target?.dropped ?? [])] }
    return [
      ...chooseLogins(logins, known, isChosen).map((login) => rowOf(login, ca, now, target)),
      ...clusters.filter(({ isCurrent }) => isCurrent || !isChosen).flatMap((cluster) => caRows(cluster, now, target)),
    ]
  } catch (error) {
    if (isNamed(kube)) throw error
    return [rowOf({ file: kubeconfigPaths(undefined).join(', '), chain: [], problem: messageOf(error) }, ca, now)]
  }
}

/** The context's login. If no flag chose that, and it is another cluster's or a token, those that this CA signed. */
function chooseLogins(logins: readonly KubeconfigLogin[], ca: Cas, isChosen: boolean): KubeconfigLogin[] {
  const current = logins.find(({ isCurrent }) => isCurrent)
  const own = logins.filter((login) => isSignedByCluster(login, ca))
  if (current && (isChosen || own.includes(current))) return [current]
  if (isChosen) return []
  return current?.problem && own.length === 0 ? [current] : own
}

function rowOf(login: Login, ca: CaFile, now: Date, target?: CaTarget): StatusRow {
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
  if (issuerOf(login.chain, target?.dropped ?? [])) return { ...row, ...RETIRED_ISSUER }
  if (!isSignedByCluster(login, ca)) return { ...row, status: 'untrusted', detail: "this cluster's CA did not sign it" }
  return { ...row, ...judgeDates(certificate, now, ca) }
}

/** A row only for a cluster whose CA has been extended or replaced since. */
function caRows({ file, name, cas }: KubeconfigCluster, now: Date, target: CaTarget | undefined): StatusRow[] {
  const held = outdatedCaOf(cas, target)
  if (!held) return []
  const row = { node: '', kind: 'kubeconfig', name: 'kubeconfig-ca', path: file, cause: 'outdated-copy' } as const
  const detail = `its cluster ${quoted(name)} has an earlier CA, which ${describeEnd(held.notAfter, now)}`
  return [{ ...row, certificate: held, inUse: held, status: 'stale', detail }]
}
