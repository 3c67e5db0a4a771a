import { isDeepStrictEqual } from 'node:util'
import { isMap, isScalar, type Pair } from 'yaml'
import { at, listAt } from '../../../lib/kube/json.js'
import { findSpan, isListLine, splice } from '../../../lib/yaml-text.js'
import { CA_FLAG } from '../ca-flag.js'
import { VOLUME } from '../metrics-server/tls-settings.js'
import { CLIENT_FLAG, DIGEST_ANNOTATION, Manifest, unusualManifest } from './manifest.js'

const ANNOTATIONS = ['metadata', 'annotations']

/**
 * Sets the CA flag and the digest annotation; an empty value removes them. No other line changes, so removing them
 * gives the earlier text again.
 */
export function editManifest(before: Manifest, caFile: string, digest: string): Manifest {
  const after = new Manifest(withDigest(new Manifest(withCaFile(before, caFile)), digest))
  const exact = after.caFile === caFile && (after.digest ?? '') === digest
  if (!exact || !isDeepStrictEqual(withoutEditedParts(before), withoutEditedParts(after))) throw notLineByLine()
  return after
}

/** Takes out the bundle's volume, which kubeadm writes from its ClusterConfiguration at a join or an upgrade. */
export function withoutBundleVolume(before: Manifest): Manifest {
  const expected = before.document.clone()
  let { text } = before
  // The volumes follow the containers or precede them, so each list is looked up in the text as it is by then.
  for (const list of [before.mountsPath, ['spec', 'volumes']]) {
    const index = listAt(before.pod, ...list.map(String)).findIndex((item) => at(item, 'name') === VOLUME.name)
    if (index === -1) continue
    const { lineStart, lineEnd } = spanOf(text, new Manifest(text).document.getIn([...list, index], true))
    text = splice(text, lineStart, lineEnd, '')
    expected.deleteIn([...list, index])
  }
  const after = new Manifest(text)
  if (!isDeepStrictEqual(after.pod, expected.toJS())) throw notLineByLine()
  return after
}

const notLineByLine = (): Error => unusualManifest('its flags and metadata are not written one to a line')

function withCaFile(manifest: Manifest, caFile: string): string {
  const { text, document } = manifest
  const present = manifest.find(CA_FLAG)
  if ((present?.value ?? '') === caFile) return text
  const neighbour = present ?? manifest.find(CLIENT_FLAG)
  if (!neighbour) throw unusualManifest(`it has no --${CLIENT_FLAG}`)
  const span = spanOf(text, document.getIn(neighbour.path, true))
  if (!isListLine(span)) throw notLineByLine()
  const flag = `--${CA_FLAG}=${caFile}`
  const plain = /^[\w./=@+-]+$/.test(flag)
  const scalar = plain ? flag : JSON.stringify(flag)
  if (!present) return splice(text, span.lineStart, span.lineStart, `${span.prefix}${scalar}${newlineOf(text)}`)
  if (caFile === '') return splice(text, span.lineStart, span.lineEnd, '')
  const quote = (plain && /^["']/.exec(text.slice(span.start))?.[0]) || ''
  return splice(text, span.start, span.end, `${quote}${scalar}${quote}`)
}

function withDigest({ text, document, digest: present = '' }: Manifest, digest: string): string {
  if (present === digest) return text
  const newline = newlineOf(text)
  const line = `${DIGEST_ANNOTATION}: "${digest}"${newline}`
  const metadata = pairsOf(document.get('metadata'))
  const annotationsPair = pairNamed(metadata, 'annotations')
  if (!annotationsPair) {
    const { lineStart, prefix } = spanOf(text, metadata[0]?.key)
    return splice(text, lineStart, lineStart, `${prefix}annotations:${newline}${prefix}  ${line}`)
  }
  const annotations = pairsOf(annotationsPair.value)
  const own = pairNamed(annotations, DIGEST_ANNOTATION)
  const { lineStart, prefix } = spanOf(text, (own ?? annotations[0])?.key)
  if (!own) return splice(text, lineStart, lineStart, `${prefix}${line}`)
  const { lineEnd } = spanOf(text, own.value)
  if (digest !== '') return splice(text, lineStart, lineEnd, `${prefix}${line}`)
  return splice(text, annotations.length > 1 ? lineStart : spanOf(text, annotationsPair.key).lineStart, lineEnd, '')
}

function withoutEditedParts(manifest: Manifest): unknown {
  const document = manifest.document.clone()
  const flag = manifest.find(CA_FLAG)
  if (flag) document.deleteIn(flag.path)
  const annotations = document.getIn(ANNOTATIONS)
  if (isMap(annotations)) {
    annotations.delete(DIGEST_ANNOTATION)
    if (annotations.items.length === 0) document.deleteIn(ANNOTATIONS)
  }
  return document.toJS()
}

function pairsOf(node: unknown): Pair[] {
  if (!isMap(node) || node.flow) throw notLineByLine()
  return node.items
}

function pairNamed(pairs: readonly Pair[], name: string): Pair | undefined {
  return pairs.find(({ key }) => isScalar(key) && key.value === name)
}

function spanOf(text: string, node: unknown) {
  const span = findSpan(text, node)
  if (!span) throw notLineByLine()
  return span
}

const newlineOf = (text: string): string => (text.includes('\r\n') ? '\r\n' : '\n')
