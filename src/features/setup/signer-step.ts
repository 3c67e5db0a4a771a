import type { ClusterApi } from '../../core/context/cluster-api.js'
import type { Context } from '../../core/context/context.js'
import { InputError } from '../../lib/errors.js'
import type { KubeClient } from '../../lib/kube/client.js'
import { listed } from '../../lib/text.js'
import { pushCa } from '../ca/index.js'
import { describeSecret, heldCertificates } from '../signer/index.js'
import { CA_SECRET_LOCATION, findCaSecret, isCaSecretRecorded, refuseForeignSecret } from './ca-secret.js'
import { planSigner, planSignerNamespace, readInstalled } from './install/install.js'
import { DEFAULT_IMAGE, SIGNER_NAMESPACE } from './install/names.js'
import { findAllowedNames, onlyGiven } from './join/allowed-names.js'
import type { KubeletsPlan } from './kubelets-step.js'
import type { ResolvedOptions, SetupOptions } from './options.js'
import { apiOf, applyPlan, type Step } from './step.js'

interface SignerPlan {
  steps: Step[]
  warnings: string[]
  /** Whether the CA key goes into the Secret. */
  pushesKey: boolean
}

const repositoryOf = (image: string): string => image.replace(/(:[^/]*)?(@.*)?$/, '')
const union = (...lists: (readonly string[] | undefined)[]): string[] => [
  ...new Set(lists.flatMap((list) => list ?? [])),
]

/** A mirror that runs now is kept. The stock image follows this version of certlet. */
export async function chooseImage({ folder }: Context, client: KubeClient, given: string | undefined): Promise<string> {
  // Not the signer's: whoever may edit that Deployment must not choose what runs with the renewer's rights.
  const running = (await readInstalled(client, 'renewer'))?.image
  const mirror = running && repositoryOf(running) !== repositoryOf(DEFAULT_IMAGE) ? running : undefined
  return given ?? folder.settings.image ?? mirror ?? DEFAULT_IMAGE
}

/** The signer's namespace, the CA's Secret and the signer. A signer that setup did not deploy stays as it is. */
export async function planSignerStep(
  context: Context,
  api: ClusterApi,
  { members }: KubeletsPlan,
  options: ResolvedOptions,
): Promise<SignerPlan> {
  const { client } = api
  if (options.otherSigner) return keepOtherSigner(options.otherSigner.description, options)
  const pushesKey = await needsPush(context, client)
  const installed = await readInstalled(client)
  const given = {
    allowCidrs: union(installed?.allowCidrs, options.allowCidrs),
    dnsSuffixes: union(installed?.dnsSuffixes, options.allowDnsSuffixes),
  }
  const found = await findAllowedNames(context, api, members, given)
  const { notices, ...names } = installed ? onlyGiven(given, found) : found
  const wanted = { image: options.image, ...names }
  const plans = [await planSignerNamespace(client), await planSigner(client, wanted)]
  const changes = plans.flatMap(({ steps }) => steps.map(({ title }) => title))
  if (pushesKey) changes.push(`write the CA and its key to ${describeSecret(CA_SECRET_LOCATION)}`)
  if (changes.length === 0) return { steps: [], warnings: notices, pushesKey }

  async function apply(later: Context): Promise<string[]> {
    const { client } = await apiOf(later)
    await applyPlan(later, await planSignerNamespace(client))
    if (pushesKey) await push(later, options)
    // The push connects anew.
    return applyPlan(later, await planSigner((await apiOf(later)).client, { ...wanted, signal: later.interrupt }))
  }
  const allowed = [...wanted.allowCidrs, ...wanted.dnsSuffixes.map((domain) => `*.${domain}`)]
  const details = [
    `It runs unprivileged in ${SIGNER_NAMESPACE}, on ${wanted.image}`,
    allowed.length > 0
      ? `A new Node may claim its own name, and ${listed(allowed, 50)}`
      : 'A new Node may claim no address',
  ]
  const title = `${installed ? 'Update' : 'Install'} the signer, which issues and renews kubelets' certificates`
  return { steps: [{ id: 'signer', title, details, changes, apply }], warnings: notices, pushesKey }
}

function keepOtherSigner(description: string, { allowCidrs, allowDnsSuffixes }: SetupOptions): SignerPlan {
  if (allowCidrs.length + allowDnsSuffixes.length > 0) {
    const hint = 'Give --allow-cidr and --allow-dns-suffix to that signer, and leave them out here.'
    throw new InputError('other-signer', `a signer runs already, and setup does not change it: ${description}`, hint)
  }
  return { steps: [], warnings: [`A signer runs already, and stays as it is: ${description}.`], pushesKey: false }
}

const push = (context: Context, { caKeyFile }: SetupOptions) =>
  pushCa(context, { action: 'push', ...CA_SECRET_LOCATION, caKeyFile, force: false })

/** Also refuses what the push would. */
async function needsPush(context: Context, client: KubeClient): Promise<boolean> {
  const { folder, cas } = context
  if (folder.settings.vault) {
    const hint =
      'Deploy a signer with --vault first, as docs/kubelet-ca.md says. setup then keeps it, and does the rest.'
    throw new InputError('key-in-vault', "Vault signs for this folder, and setup's signer has no login to Vault", hint)
  }
  const secret = await findCaSecret(client)
  const isRecorded = isCaSecretRecorded(context)
  if (isRecorded && heldCertificates(secret)[0]?.fingerprint === cas.bundle[0].fingerprint) return false
  if (secret) refuseForeignSecret(context, secret)
  return true
}
