import { existsSync } from 'node:fs'
import { join, resolve } from 'node:path'
import { Flags, type Interfaces } from '@oclif/core'
import { parseDurationFlag, textFlag } from '../../core/cli/flags.js'
import { kubeFlags, signerClusterFlags } from '../../core/cli/kube-flags.js'
import { terminalPrompter } from '../../core/cli/prompt.js'
import { CONFIG } from '../../core/folder/config/config-file.js'
import { parseMountAndRole } from '../../core/folder/config/values.js'
import { ClusterFolder } from '../../core/folder/folder.js'
import type { VaultSettings } from '../../core/folder/model.js'
import { KUBE_TIMEOUT_MS, refuseGuessedCluster } from '../../core/service/cluster-access.js'
import type { KeySource } from '../../core/service/live-folder.js'
import { controllerServeFlags, parseCidrs, usesReviews } from '../../core/service/serve-flags.js'
import { MINUTE, YEAR } from '../../lib/duration.js'
import { InputError } from '../../lib/errors.js'
import { KubeClient } from '../../lib/kube/client.js'
import { inClusterConfig, ownNamespace } from '../../lib/kube/in-cluster.js'
import { loadKubeconfig } from '../../lib/kube/kubeconfig.js'
import { parseKubeName } from '../../lib/kube/names.js'
import { KUBE_SYSTEM } from '../../lib/kube/object.js'
import { printable, quoted } from '../../lib/text.js'
import { isAddress, parseName } from '../../lib/x509/names.js'
import type { SignerPolicy } from './names.js'

export const signerFlags = {
  'allow-cidr': Flags.string({
    summary: "Grant a Node's addresses that are in this range. Repeat it, or use commas.",
    helpValue: 'CIDR',
    multiple: true,
  }),
  'allow-dns-suffix': Flags.string({
    summary: "Grant a Node's DNS names that are in this domain. Repeat it, or use commas.",
    helpValue: 'DOMAIN',
    multiple: true,
  }),
  lifetime: textFlag("How long a certificate lasts. Default: the folder's certificateLifetime.", 'TIME'),
  'ca-secret': Flags.string({
    summary: 'Sign with the CA in this Secret, which "pki push" writes.',
    helpValue: 'NAME',
    helpGroup: 'SIGNING',
    exclusive: ['vault', 'approve-only'],
  }),
  vault: Flags.string({
    summary: "Sign with this role of Vault's PKI engine.",
    helpValue: 'MOUNT/ROLE',
    helpGroup: 'SIGNING',
    exclusive: ['approve-only'],
  }),
  'approve-only': Flags.boolean({
    summary: 'Approve and deny, and leave signing to kube-controller-manager.',
    helpGroup: 'SIGNING',
  }),
  ...kubeFlags,
  'in-cluster': Flags.boolean({
    summary: "Serve the cluster that this pod runs in, as the pod's service account.",
    helpGroup: 'KUBERNETES',
    exclusive: ['kubeconfig', 'context', 'infra-in-cluster'],
  }),
  ...signerClusterFlags,
  'infra-in-cluster': Flags.boolean({
    summary: 'Keep the Lease and the Secret in the cluster that this pod runs in.',
    helpGroup: 'KUBERNETES',
    exclusive: ['infra-kubeconfig'],
  }),
  namespace: Flags.string({
    char: 'n',
    summary: "The namespace of the Lease and the Secret. Default: the pod's own, or kube-system.",
    helpValue: 'NAME',
    helpGroup: 'KUBERNETES',
  }),
  ...controllerServeFlags,
}

type SignerFlags = Interfaces.InferredFlags<typeof signerFlags> & { dir: string }

type CaChoice =
  | ({ from: 'folder'; dir: string } & KeySource)
  | { from: 'secret'; name: string }
  | ({ from: 'vault' } & VaultSettings)
  | { from: 'approve-only' }

export interface SignerOptions {
  /** The cluster whose kubelets are served. */
  tenant: KubeClient
  /** The cluster that holds the Lease and the Secret. It may be the same object as `tenant`. */
  infra: KubeClient
  namespace: string
  /** The cluster folder, if there is one. */
  dir: string | undefined
  ca: CaChoice
  policy: SignerPolicy
  lifetimeMs: number | undefined
  /** Whether Kubernetes reviews who may read /metrics. */
  reviews: boolean
}

/** Checks all that can be checked without asking Kubernetes. */
export async function signerOptions(flags: SignerFlags): Promise<SignerOptions> {
  const reviews = usesReviews(flags)
  const policy = {
    allowCidrs: parseCidrs('allow-cidr', flags['allow-cidr']),
    dnsSuffixes: parseSuffixes(flags['allow-dns-suffix']),
  }
  const limits = { min: MINUTE, max: 100 * YEAR }
  const lifetimeMs = flags.lifetime === undefined ? undefined : parseDurationFlag('lifetime', flags.lifetime, limits)
  const dir = flags.dir !== '.' || existsSync(join(flags.dir, CONFIG)) ? resolve(flags.dir) : undefined
  const ca = caOf(flags, dir)
  // A folder with no nodes does not belong to a cluster yet.
  if (dir && !flags['in-cluster'] && ClusterFolder.open(dir).nodes.length > 0) refuseGuessedCluster(dir, flags)
  const infraInCluster = flags['infra-in-cluster'] || (flags['in-cluster'] && flags['infra-kubeconfig'] === undefined)
  const namespace = flags.namespace ?? (infraInCluster ? await ownNamespace() : undefined) ?? KUBE_SYSTEM
  parseKubeName('namespace', namespace)
  return { policy, lifetimeMs, reviews, dir, ca, namespace, ...(await clientsOf(flags)) }
}

export function parseSuffixes(values: readonly string[] = []): string[] {
  return values
    .flatMap((value) => value.split(','))
    .map((text) => {
      const domain = parseName(text.trim().replace(/^\*?\./, ''), '--allow-dns-suffix')
      if (!isAddress(domain)) return domain
      throw new InputError('bad-flag', `--allow-dns-suffix ${quoted(text)} is an address`, 'Use --allow-cidr.')
    })
}

function caOf(flags: SignerFlags, dir: string | undefined): CaChoice {
  const { 'ca-secret': secret, vault, 'ca-key-file': caKeyFile } = flags
  if (flags['approve-only']) return { from: 'approve-only' }
  if (secret !== undefined) return { from: 'secret', name: parseKubeName('name', secret, 'ca-secret') }
  if (vault !== undefined) return { from: 'vault', ...parseMountAndRole(vault) }
  if (dir !== undefined) return { from: 'folder', dir, caKeyFile, prompter: terminalPrompter((ask) => ask()) }
  const cause = `there is nothing to sign with: ${printable(resolve(flags.dir))} is not a cluster folder`
  throw new InputError('no-ca', cause, 'Give --dir, --ca-secret, --vault or --approve-only.')
}

/** The pod's service account is used only if a flag asks for it, as it may belong to another cluster. */
async function clientsOf(flags: SignerFlags): Promise<Pick<SignerOptions, 'tenant' | 'infra'>> {
  const connect = async (inCluster: boolean, choice: Parameters<typeof loadKubeconfig>[0]) =>
    new KubeClient(await (inCluster ? inClusterConfig() : loadKubeconfig(choice)), KUBE_TIMEOUT_MS)
  const { 'infra-in-cluster': infraInCluster, 'infra-kubeconfig': kubeconfig, 'infra-context': context } = flags
  const tenant = await connect(flags['in-cluster'], flags)
  if (!infraInCluster && kubeconfig === undefined) return { tenant, infra: tenant }
  return { tenant, infra: await connect(infraInCluster, { kubeconfig, context }) }
}
