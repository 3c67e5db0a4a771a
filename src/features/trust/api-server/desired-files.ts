import { clientBundle, includesCa, type OwnCas, sameTrust } from '../../../core/node/ca-files.js'
import type { RemoteNode } from '../../../core/node/remote-node.js'
import { sha256Hex } from '../../../lib/digest.js'
import { tryOr } from '../../../lib/errors.js'
import { quoted } from '../../../lib/text.js'
import { type Certificate, toPem } from '../../../lib/x509/certificate.js'
import { CA_FLAG } from '../ca-flag.js'
import { CLOCK_SLACK_SECONDS } from '../verifiers/control-planes.js'
import { editManifest, withoutBundleVolume } from './edit-manifest.js'
import { type ApiServer, connectionParameters, readCaFile } from './inspect.js'
import { MANIFEST, Manifest, unusualManifest } from './manifest.js'

/** What an API server's files should hold. */
export interface DesiredFiles extends Pick<ApiServer, 'manifest' | 'bundle' | 'replacedFlag'> {
  /** The CAs in the file that the manifest names, where that is not the bundle. */
  trusted?: Certificate[]
}

const digestOf = (bundle: readonly Certificate[]): string => sha256Hex(toPem(bundle))

function namesCertletBundle({ settings }: RemoteNode, { manifest, bundlePath }: ApiServer): boolean {
  return [bundlePath, `${settings.pkiDir}/kubelet-ca.crt`].includes(manifest.caFile)
}

/** Undefined where the running API server verifies kubelets with the current bundle already. */
export async function filesToVerify(
  node: RemoteNode,
  server: ApiServer,
  cas: Pick<OwnCas, 'bundle' | 'clusterCas' | 'stillNeeded' | 'withdrawn' | 'everHad'>,
): Promise<DesiredFiles | undefined> {
  const { manifest, bundlePath } = server
  // Refuses a manifest that does not say how to reach this API server.
  connectionParameters(manifest)
  if (manifest.hostPathOf(bundlePath) !== bundlePath) {
    throw unusualManifest(`it does not mount the folder of ${quoted(bundlePath)}; see the setting apiServerPkiDir`)
  }
  const namesOtherFile = manifest.caFile !== '' && manifest.caFile !== bundlePath
  const inOtherFile = namesOtherFile ? await readCaFile(node, manifest, manifest.caFile) : []
  if (namesOtherFile && inOtherFile.length === 0)
    throw unusualManifest(`its --${CA_FLAG} is ${quoted(manifest.caFile)}, but that file holds no certificate`)
  const bundle = clientBundle(cas)
  for (const ca of [...server.bundle, ...inOtherFile]) {
    if (!cas.everHad(ca) && !includesCa(bundle, ca) && !includesCa(cas.withdrawn ?? [], ca)) bundle.push(ca)
  }
  // A CA rotation reorders the bundle, which is no reason for a restart.
  if (hasLoadedBundle(server, sameTrust(server.bundle, bundle) ? server.bundle : bundle)) return undefined
  const digest = digestOf(bundle)
  // The same annotation again would restart nothing.
  const annotation = manifest.digest === digest ? `${digest}.again` : digest
  const replacedFlag = namesCertletBundle(node, server) ? server.replacedFlag : manifest.caFile
  return { manifest: editManifest(manifest, bundlePath, annotation), bundle, replacedFlag }
}

/** kubeadm writes the flag without the annotation. Then a process that is younger than the file has loaded it. */
export function hasLoadedBundle(server: ApiServer, bundle: readonly Certificate[]): boolean {
  const { manifest, bundlePath, running, bundleWrittenAt } = server
  if (manifest.caFile !== bundlePath || running?.caFile !== bundlePath) return false
  if (toPem(server.bundle) !== toPem(bundle)) return false
  if (manifest.digest === undefined) return running.startedAt > bundleWrittenAt
  return manifest.digest.startsWith(digestOf(bundle)) && running.startedAt + CLOCK_SLACK_SECONDS >= bundleWrittenAt
}

/** Undefined where the manifest does not name certlet's bundle. The bundle stays, as on any control plane. */
export async function filesBeforeTrust(
  node: RemoteNode,
  server: ApiServer,
  cas: OwnCas,
): Promise<DesiredFiles | undefined> {
  if (!namesCertletBundle(node, server)) return undefined
  connectionParameters(server.manifest)
  const kept = server.replacedFlag ? await readCaFile(node, server.manifest, server.replacedFlag) : []
  const bundle = server.bundle.filter((ca) => cas.everHad(ca) || !includesCa([...kept, ...cas.clusterCas], ca))
  const manifest = withoutBundleVolume(editManifest(server.manifest, server.replacedFlag, ''))
  return { manifest, bundle, replacedFlag: '', trusted: kept }
}

/**
 * The manifest from before an unfinished change. Undefined if that change was proven, or if more than certlet's own
 * lines have changed since, as in an upgrade.
 */
export function manifestToRestore({ manifest, backup, unfinished }: ApiServer): Manifest | undefined {
  if (unfinished?.state === 'confirming') return undefined
  // The first release deletes the backup of a change that it has proven, and leaves the record.
  if (backup === undefined) return ['applying', 'applied'].includes(unfinished?.state ?? '') ? undefined : manifest
  return tryOr(undefined, () => {
    const earlier = new Manifest(backup)
    const withoutOwnLines = (each: Manifest): string => withoutBundleVolume(editManifest(each, '', '')).text
    return withoutOwnLines(manifest) === withoutOwnLines(earlier) ? earlier : undefined
  })
}

export async function diffOf(name: string, server: ApiServer, desired: DesiredFiles): Promise<string> {
  const { createPatch, FILE_HEADERS_ONLY: headerOptions } = await import('diff')
  const patch = (path: string, before: string, after: string): string =>
    before === after
      ? ''
      : createPatch(`${name}:${path}`, before, after, undefined, undefined, { context: 2, headerOptions })
  const lines = (bundle: readonly Certificate[]): string =>
    bundle.map(({ subject, fingerprint }) => `${subject} (SHA-256 ${fingerprint})\n`).join('')
  const bundlePatch = patch(server.bundlePath, lines(server.bundle), lines(desired.bundle))
  return bundlePatch + patch(MANIFEST, server.manifest.text, desired.manifest.text)
}
