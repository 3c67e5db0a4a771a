import { isDeepStrictEqual } from 'node:util'
import { type KubeOptions, pinCluster } from '../../core/context/cluster-api.js'
import type { Context } from '../../core/context/context.js'
import { openOwnCluster } from '../../core/context/own-cluster.js'
import {
  type CaSecretLocation,
  isSameLocation,
  readCaSecretLocations,
  recordCaSecretLocation,
} from '../../core/folder/ca-secret-locations.js'
import { readSigningCa } from '../../core/folder/ca-store.js'
import { withSecretCluster } from '../../core/managers/signer-leases.js'
import { InputError } from '../../lib/errors.js'
import type { KubeClient } from '../../lib/kube/client.js'
import { ApiError } from '../../lib/kube/failures.js'
import { parseKubeName } from '../../lib/kube/names.js'
import type { Secret } from '../../lib/kube/secret.js'
import { listed } from '../../lib/text.js'
import { describeSecret, heldCertificates, holdsOwnCa, secretPath, withCa } from '../signer/index.js'

export interface PushOptions {
  action: 'push' | 'delete' | 'forget'
  namespace?: string | undefined
  name?: string | undefined
  kube: KubeOptions
  caKeyFile?: string | undefined
  force: boolean
}

export interface Pushed extends CaSecretLocation {
  outcome: 'created' | 'updated' | 'unchanged' | 'deleted' | 'absent' | 'forgotten'
  /** The API server that holds the Secret. */
  server?: string
  notices: string[]
}

/** Writes the signing CA and its key to a Secret, or takes that back. */
export async function pushCa(context: Context, options: PushOptions): Promise<Pushed> {
  const { dir, settings } = context.folder
  const place = choosePlace(context, options)
  if (options.action === 'forget') return forget(context, place)
  if (options.action === 'push' && settings.vault) {
    const hint = `Give the signer Vault itself: certlet serve signer --vault ${settings.vault.mount}/${settings.vault.role}`
    throw new InputError('key-in-vault', 'the CA key is in Vault, so there is none to push', hint)
  }
  if (!place.infra) context.cluster.use(await openOwnCluster(context, options.kube))
  const work = options.action === 'push' ? write : remove
  const pushed = await withSecretCluster(context, place, async (client) => ({
    ...(await work(context, client, place, options)),
    server: client.config.server.origin,
  }))
  if (!context.dryRun) await recordCaSecretLocation(dir, place, options.action === 'push')
  return { ...place, ...pushed }
}

/** What the flags leave open is as it was last time. */
function choosePlace({ folder, infra: infraCluster }: Context, { namespace, name }: PushOptions): CaSecretLocation {
  if (namespace !== undefined) parseKubeName('namespace', namespace)
  if (name !== undefined) parseKubeName('name', name)
  const infra = infraCluster?.kubeconfig !== undefined
  const fitting = readCaSecretLocations(folder.dir).filter(
    (place) => place.namespace === (namespace ?? place.namespace) && place.name === (name ?? place.name),
  )
  const here = fitting.filter((place) => place.infra === infra)
  // One that is in the infrastructure cluster must not be copied to this one for want of a flag.
  const [known, another] = here.length > 0 || infra ? here : fitting
  if (known && another) {
    const cause = `the CA was pushed to ${listed(fitting.map(describeSecret))}`
    throw new InputError('usage', cause, 'Choose one with --namespace and --name.')
  }
  if (known) return known
  if (infra && namespace === undefined) {
    throw new InputError('usage', '--infra-kubeconfig needs --namespace', "Give the namespace of the signer's pods.")
  }
  return { namespace: namespace ?? 'certlet-system', name: name ?? 'certlet-ca', infra }
}

async function forget(context: Context, place: CaSecretLocation): Promise<Pushed> {
  if (!readCaSecretLocations(context.folder.dir).some((each) => isSameLocation(each, place))) {
    return { ...place, outcome: 'absent', notices: [] }
  }
  if (!context.dryRun) await recordCaSecretLocation(context.folder.dir, place, false)
  return { ...place, outcome: 'forgotten', notices: ['The Secret stays as it is, and pki rotate will not update it.'] }
}

type Result = Pick<Pushed, 'outcome' | 'notices'>

async function write(
  context: Context,
  client: KubeClient,
  place: CaSecretLocation,
  options: PushOptions,
): Promise<Result> {
  const { folder } = context
  const cluster = context.cluster.api
  const ca = await readSigningCa(folder.dir, options.caKeyFile, context.prompter)
  const result: Result = { outcome: 'unchanged', notices: [] }
  const edit = (current: Secret | undefined): Secret | undefined => {
    refuseForeign(context, place, current, options)
    const wanted = withCa(folder.dir, place, ca, structuredClone(current), cluster?.uid)
    result.outcome = !current ? 'created' : isDeepStrictEqual(current, wanted) ? 'unchanged' : 'updated'
    return context.dryRun ? current : wanted
  }
  await client.edit(secretPath(place), edit).catch((error: unknown) => {
    if (!(error instanceof ApiError) || error.status !== 404) throw error
    const hint = `Apply the signer's manifests first, or run: kubectl create namespace ${place.namespace}`
    throw new InputError('no-namespace', `${client.config.server.origin} has no namespace ${place.namespace}`, hint)
  })
  if (cluster && !context.dryRun) await pinCluster(folder, cluster)
  if (result.outcome === 'created') {
    result.notices.push(`Whoever may read Secrets or start pods in ${place.namespace} can sign for any kubelet.`)
  }
  if (ca.passphrase !== undefined) result.notices.push('In the Secret the key has no passphrase.')
  return result
}

async function remove(
  context: Context,
  client: KubeClient,
  place: CaSecretLocation,
  options: PushOptions,
): Promise<Result> {
  let found = false
  await client.edit<Secret>(secretPath(place), (current) => {
    refuseForeign(context, place, current, options)
    found = current !== undefined
    return context.dryRun ? current : undefined
  })
  if (!found) return { outcome: 'absent', notices: [] }
  return { outcome: 'deleted', notices: ['A signer that uses it stops signing.'] }
}

function refuseForeign(
  context: Context,
  place: CaSecretLocation,
  secret: Secret | undefined,
  { force }: PushOptions,
): void {
  if (force || !secret || !Object.values(secret.data ?? {}).some(Boolean) || holdsOwnCa(context, secret)) return
  const [ca] = heldCertificates(secret)
  const what = ca ? `"${ca.subject}" (${ca.fingerprint.slice(0, 16)}…), which this folder never had` : 'something else'
  const hint = 'Choose another with --name. Or save a copy of it, as its key may be the only one, and add --force.'
  throw new InputError('foreign-ca', `${describeSecret(place)} holds ${what}`, hint)
}
