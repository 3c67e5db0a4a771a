import { isDeepStrictEqual } from 'node:util'
import type { Report } from '../../core/cli/command.js'
import { successText } from '../../core/cli/messages.js'
import { pinCluster } from '../../core/context/cluster-api.js'
import type { Context } from '../../core/context/context.js'
import {
  type CaSecretLocation,
  isSameLocation,
  readCaSecretLocations,
  recordCaSecretLocation,
} from '../../core/folder/ca-secret-locations.js'
import { readSigningCa } from '../../core/folder/ca-store.js'
import { withSecretCluster } from '../../core/managers/signer-leases.js'
import { InputError } from '../../lib/errors.js'
import { ApiError } from '../../lib/kube/failures.js'
import { parseKubeName } from '../../lib/kube/names.js'
import type { Secret } from '../../lib/kube/object.js'
import { listed } from '../../lib/text.js'
import { describeSecret, heldCertificates, holdsOwnCa, secretPath, withCa } from '../signer/index.js'
import { caJson } from './cli/reports.js'

interface PushOptions {
  action: 'push' | 'delete' | 'forget'
  namespace?: string | undefined
  name?: string | undefined
  caKeyFile?: string | undefined
  force: boolean
}

/** By outcome. */
const HEADLINES = {
  created: ['Wrote the CA and its key to', 'Would write the CA and its key to'],
  updated: ['Updated', 'Would update'],
  unchanged: ['The CA is already in', 'The CA is already in'],
  deleted: ['Deleted', 'Would delete'],
  forgotten: ['Forgot', 'Would forget'],
  absent: ['Nothing is left of', 'Nothing is left of'],
} satisfies Record<string, [done: string, planned: string]>

interface Outcome {
  outcome: keyof typeof HEADLINES
  /** The API server that holds the Secret. */
  server?: string
  notices: string[]
}

/** Writes the signing CA and its key to a Secret, or deletes or forgets that Secret. */
export async function pushCa(context: Context, options: PushOptions): Promise<Report> {
  const { dryRun } = context
  const location = chooseLocation(context, options)
  const { outcome, server, notices } = await (options.action === 'forget' ? forget : update)(context, location, options)
  const where = `${describeSecret(location)}${server ? ` at ${server}` : ''}`
  const [done, planned] = HEADLINES[outcome]
  const headline = dryRun ? `${planned} ${where}` : successText(`${done} ${where}`)
  return {
    json: { ...location, outcome, notices, server: server ?? null, ca: caJson(context.cas.bundle[0]), dryRun },
    text: [headline, ...notices.map((notice) => `  ${notice}`)].join('\n'),
  }
}

/** The recorded location fills in what the flags leave out. */
function chooseLocation({ folder, infra: infraCluster }: Context, { namespace, name }: PushOptions): CaSecretLocation {
  if (namespace !== undefined) parseKubeName('namespace', namespace)
  if (name !== undefined) parseKubeName('name', name)
  const infra = infraCluster?.kubeconfig !== undefined
  const matching = readCaSecretLocations(folder.dir).filter(
    (location) => location.namespace === (namespace ?? location.namespace) && location.name === (name ?? location.name),
  )
  const here = matching.filter((location) => location.infra === infra)
  // A forgotten --infra-kubeconfig must not copy the Secret from the infrastructure cluster into this one.
  const [known, another] = here.length > 0 || infra ? here : matching
  if (known && another) {
    const cause = `the CA was pushed to ${listed(matching.map(describeSecret))}`
    throw new InputError('usage', cause, 'Choose one with --namespace and --name.')
  }
  if (known) return known
  if (infra && namespace === undefined) {
    throw new InputError('usage', '--infra-kubeconfig needs --namespace', "Give the namespace of the signer's pods.")
  }
  return { namespace: namespace ?? 'certlet-system', name: name ?? 'certlet-ca', infra }
}

async function forget({ folder, dryRun }: Context, location: CaSecretLocation): Promise<Outcome> {
  if (!readCaSecretLocations(folder.dir).some((each) => isSameLocation(each, location)))
    return { outcome: 'absent', notices: [] }
  if (!dryRun) await recordCaSecretLocation(folder.dir, location, false)
  return { outcome: 'forgotten', notices: ['The Secret stays as it is, and pki rotate will not update it.'] }
}

/** Writes the Secret, or deletes it. */
async function update(context: Context, location: CaSecretLocation, options: PushOptions): Promise<Outcome> {
  const { folder, dryRun } = context
  const { vault } = folder.settings
  const isPush = options.action === 'push'
  if (isPush && vault) {
    const hint = `Give the signer Vault itself: certlet serve signer --vault ${vault.mount}/${vault.role}`
    throw new InputError('key-in-vault', 'the CA key is in Vault, so there is none to push', hint)
  }
  if (!location.infra) await context.cluster.connect()
  const cluster = context.cluster.api
  const ca = isPush ? await readSigningCa(folder.dir, options.caKeyFile, context.prompter) : undefined
  const result: Outcome = { outcome: 'unchanged', notices: [] }
  const edit = (current: Secret | undefined): Secret | undefined => {
    if (current && !options.force) refuseForeignSecret(context, location, current)
    const wanted = ca && withCa(folder.dir, location, ca, structuredClone(current), cluster?.uid)
    if (!wanted) result.outcome = current ? 'deleted' : 'absent'
    else if (!current) result.outcome = 'created'
    else result.outcome = isDeepStrictEqual(current, wanted) ? 'unchanged' : 'updated'
    return dryRun ? current : wanted
  }
  await withSecretCluster(context, location, (client) => {
    result.server = client.config.server.origin
    return client.edit(secretPath(location), edit).catch((error: unknown) => {
      if (!isPush || !(error instanceof ApiError) || error.status !== 404) throw error
      const hint = `Apply the signer's manifests first, or run: kubectl create namespace ${location.namespace}`
      throw new InputError('no-namespace', `${result.server} has no namespace ${location.namespace}`, hint)
    })
  })
  if (isPush && cluster && !dryRun) await pinCluster(folder, cluster)
  if (!dryRun) await recordCaSecretLocation(folder.dir, location, isPush)
  if (result.outcome === 'created')
    result.notices.push(`Whoever may read Secrets or start pods in ${location.namespace} can sign for any kubelet.`)
  if (result.outcome === 'deleted') result.notices.push('A signer that uses it stops signing.')
  if (ca?.passphrase !== undefined) result.notices.push('In the Secret the key has no passphrase.')
  return result
}

function refuseForeignSecret(context: Context, location: CaSecretLocation, secret: Secret): void {
  if (!Object.values(secret.data ?? {}).some(Boolean) || holdsOwnCa(context, secret)) return
  const [ca] = heldCertificates(secret)
  const what = ca ? `"${ca.subject}" (${ca.fingerprint.slice(0, 16)}…), which this folder never had` : 'something else'
  const hint = 'Choose another with --name. Or save a copy of it, as its key may be the only one, and add --force.'
  throw new InputError('foreign-ca', `${describeSecret(location)} holds ${what}`, hint)
}
