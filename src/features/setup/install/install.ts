// Plans the signer and the renewer. Planning writes nothing, and throws whatever can be refused beforehand.

import { parseImage } from '../../../core/folder/config/values.js'
import { InputError } from '../../../lib/errors.js'
import type { KubeClient } from '../../../lib/kube/client.js'
import { flagValues } from '../../../lib/kube/container.js'
import { type ClusterPlan, nothing } from '../../../lib/kube/plan.js'
import { printable } from '../../../lib/text.js'
import { planObjects, refuseMissingRights } from './apply.js'
import { ownBundle, planBundle } from './bundle.js'
import { hasSetupLabel, isFromSetup, type Manifest, pathOf } from './kinds.js'
import { type Component, DEFAULT_IMAGE, NAMESPACES } from './names.js'
import { componentObjects, type Deployment, namespaceObject, runOnStockImage } from './objects.js'
import { findOtherSigner } from './other-signer.js'
import { readTolerations } from './placement.js'
import { findProblem, type WaitOptions, waitStep } from './readiness.js'

const VERSION = 'certlet.io/version'

export interface InstallOptions extends WaitOptions {
  /** A Node.js image. */
  image?: string | undefined
  /** For a step that follows an API server's restart, after which its Node can be NotReady for a few seconds. */
  awaitsControlPlane?: boolean
}

export interface SignerSettings {
  allowCidrs: readonly string[]
  dnsSuffixes?: readonly string[] | undefined
}

/** Apart from `planSigner`, because the CA's Secret goes in between. A namespace that somebody else made is used as it is. */
export async function planSignerNamespace(client: KubeClient): Promise<ClusterPlan> {
  const wanted = namespaceObject('signer')
  const found = await client.find(pathOf(wanted))
  if ((found && !hasSetupLabel(found)) || (await findOtherSigner(client))) return nothing()
  const { steps, needs } = await planObjects(client, [wanted])
  await refuseMissingRights(client, needs)
  return { steps, notices: [] }
}

export async function planSigner(client: KubeClient, options: InstallOptions & SignerSettings): Promise<ClusterPlan> {
  const other = await findOtherSigner(client)
  if (other) return nothing(`A signer is deployed already, and setup leaves it as it is: ${other.description}`)
  const flags = [
    ...options.allowCidrs.map((cidr) => `--allow-cidr=${cidr}`),
    ...(options.dnsSuffixes ?? []).map((suffix) => `--allow-dns-suffix=${suffix}`),
  ]
  return planComponent(client, 'signer', { ...options, flags: [...new Set(flags)].sort() })
}

/** `podImage` is the image of the node pods that the renewer starts. */
export function planRenewer(client: KubeClient, options: InstallOptions & { podImage?: string | undefined }) {
  const flags = options.podImage === undefined ? [] : [`--image=${options.podImage}`]
  return planComponent(client, 'renewer', { ...options, flags }, [namespaceObject('renewer')])
}

/** What the signer or the renewer of an earlier `setup` runs with. */
export async function readInstalled(client: KubeClient, component: Component = 'signer') {
  const found = await client.find<Deployment>(pathOf(componentObjects(component).deployment))
  if (!found || !isFromSetup(found)) return undefined
  const [{ image, args }] = found.spec.template.spec.containers
  return { image, allowCidrs: flagValues(args, 'allow-cidr'), dnsSuffixes: flagValues(args, 'allow-dns-suffix') }
}

async function planComponent(
  client: KubeClient,
  component: Component,
  options: InstallOptions & { flags: string[] },
  first: Manifest[] = [],
): Promise<ClusterPlan> {
  const { image = DEFAULT_IMAGE, flags } = options
  parseImage(image, '--image')
  const bundle = ownBundle()
  const { deployment, others } = componentObjects(component)
  refuseDowngrade(await client.find(pathOf(deployment)), component, bundle.version)
  const tolerations = await readTolerations(client, options.awaitsControlPlane)
  const { places, store, prune } = await planBundle(client, component, bundle.parts)
  const wanted = runOnStockImage(deployment, component, { image, flags, parts: places, tolerations })
  wanted.metadata.annotations = { [VERSION]: bundle.version }

  // The pods check their rights when they start, so the Deployment comes last.
  const supporting = await planObjects(client, [...first, ...others])
  const deployed = await planObjects(client, [wanted])
  const toStore = { verb: 'create', resource: 'configmaps', namespace: NAMESPACES[component] }
  await refuseMissingRights(client, [...supporting.needs, ...(store.length > 0 ? [toStore] : []), ...deployed.needs])

  const mustWait = deployed.steps.length > 0 || (await findProblem(client, component, wanted)) !== undefined
  const wait = mustWait ? [waitStep(client, component, wanted, options)] : []
  // Until the new pods are ready, the earlier ones need their bundle.
  return { steps: [...supporting.steps, ...store, ...deployed.steps, ...wait, ...prune], notices: [] }
}

function refuseDowngrade(found: Manifest | undefined, component: Component, own: string): void {
  const installed = found?.metadata.annotations?.[VERSION] ?? own
  const release = (version: string): string => version.replace(/[-+].*/, '')
  if (release(installed).localeCompare(release(own), 'en', { numeric: true }) <= 0) return
  const cause = `the ${component} is from certlet ${printable(installed)}, which is newer than this one (${own})`
  throw new InputError('newer-installed', cause, 'Upgrade certlet, and run again.')
}
