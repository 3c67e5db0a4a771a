import { parseImage } from '../../core/folder/config/values.js'
import { parseCidrs, refuseUnusedFlags } from '../../core/service/serve-flags.js'
import { InputError } from '../../lib/errors.js'
import { parseKubeName } from '../../lib/kube/names.js'
import { KUBE_SYSTEM } from '../../lib/kube/object.js'
import { parseSanList } from '../../lib/x509/names.js'
import { parseSuffixes } from '../signer/index.js'

export const OVERLAYS = ['default', 'isolated'] as const
export const SERVICES = ['signer', 'enrollment'] as const
export const OWN_NAMESPACE = 'certlet-system'
export const LOCAL_IMAGE = 'localhost/certlet'

export type ManifestFlags = {
  overlay: (typeof OVERLAYS)[number]
  service: (typeof SERVICES)[number]
  namespace?: string | undefined
  image?: string | undefined
  'allow-cidr'?: string[] | undefined
  'allow-dns-suffix'?: string[] | undefined
  'approve-only'?: boolean | undefined
  san?: string[] | undefined
  'tenant-rbac'?: boolean | undefined
  output?: string | undefined
}

/** Returns the pod's further arguments. It refuses the flags that the pod would refuse when it starts. */
export function checkFlags(flags: ManifestFlags): string[] {
  const { service, overlay, namespace, image } = flags
  if (service !== 'signer')
    refuseUnusedFlags(flags, ['allow-dns-suffix', 'approve-only', 'tenant-rbac'], '--service signer')
  if (overlay !== 'isolated') refuseUnusedFlags(flags, ['tenant-rbac'], '--overlay isolated')
  if (flags.output === '') throw new InputError('bad-output', '--output is empty', 'Name a folder.')
  if (namespace !== undefined) parseKubeName('namespace', namespace)
  if (overlay === 'isolated' && namespace === KUBE_SYSTEM) {
    const hint = "Name the tenant's namespace."
    throw new InputError('bad-flag', `the isolated overlay puts nothing in ${KUBE_SYSTEM}`, hint)
  }
  if (image !== undefined) parseImage(image, '--image')
  return [
    ...parseCidrs('allow-cidr', flags['allow-cidr']).map((cidr) => `--allow-cidr=${cidr}`),
    ...parseSuffixes(flags['allow-dns-suffix']).map((suffix) => `--allow-dns-suffix=${suffix}`),
    ...parseSanList(flags.san ?? [], '--san').map((name) => `--san=${name}`),
  ]
}

/** These are notices, not errors: the user's own kustomization may supply the settings. */
export function missingSettings(flags: ManifestFlags): string[] {
  if (flags['tenant-rbac']) return []
  const notices: string[] = []
  if (flags.overlay === 'default' && flags.namespace === undefined) {
    notices.push(`If the namespace does not exist yet, first run: kubectl create namespace ${OWN_NAMESPACE}`)
  }
  if (flags.image === undefined) {
    notices.push(`With no --image, the pods need ${LOCAL_IMAGE} on their node. The Containerfile builds it.`)
  }
  if (flags.service === 'signer' && !flags['allow-cidr'] && !flags['allow-dns-suffix']) {
    notices.push(
      'With no --allow-cidr or --allow-dns-suffix, the signer relies on the inventory alone, and does not start without one.',
    )
  }
  if (flags.service === 'enrollment' && !flags.san) {
    notices.push('With no --san, its certificate has only the name of its Service, which a node cannot look up.')
  }
  return notices
}
