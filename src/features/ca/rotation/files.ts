import { existsSync, readFileSync, renameSync, rmSync } from 'node:fs'
import { dirname } from 'node:path'
import { hasOverlap, type KnownCa, type Rotation } from '../../../core/folder/ca-rotation.js'
import {
  caCertificatePath,
  caChainPath,
  caKeyPath,
  inspectCaKey,
  keptKeyPath,
  readBundle,
} from '../../../core/folder/ca-store.js'
import { syncFolder, writeDurably, writeFailure } from '../../../core/folder/storage/durable.js'
import { type Certificate, type Chain, matchesKey, toPem } from '../../../lib/x509/certificate.js'

/** What pki/ holds in one stage. */
interface Layout {
  signer: KnownCa
  bundle: Chain
  chain: Certificate[]
}

function layoutOf(rotation: Rotation): Layout {
  const { stage, from, to, fromChain, toChain, others } = rotation
  const layout = (signer: KnownCa, chain: Certificate[], ...alsoTrusted: KnownCa[]): Layout => ({
    signer,
    chain,
    bundle: [signer.certificate, ...alsoTrusted.map(({ certificate }) => certificate), ...others],
  })
  switch (stage) {
    case 'publishing':
    case 'waiting':
    case 'reverting':
      return layout(from, fromChain, to)
    case 'reissuing':
    case 'overlap':
      return hasOverlap(rotation) ? layout(to, toChain, from) : layout(to, [])
    case 'retiring':
      return layout(to, [])
    case 'republishing':
      return layout(to, toChain, from)
    case 'withdrawing':
      return layout(from, fromChain)
  }
}

/** Where a new key is kept until the rotation is recorded. A key that a killed run left here has signed nothing. */
export const draftKeyPath = (dir: string): string => `${caKeyPath(dir)}.draft`

/** Brings pki/ to a stage. If interrupted it can be run again, and meanwhile no certificate is issued without its chain. */
export function arrangeFiles(dir: string, rotation: Rotation): void {
  const { signer, bundle, chain } = layoutOf(rotation)
  claimDraftKey(dir, rotation.to.certificate)
  const [current] = readBundle(dir)
  if (current.fingerprint !== signer.certificate.fingerprint) swapKeys(dir, current, signer)
  if (chain.length > 0) writeIfChanged(caChainPath(dir), toPem(chain))
  writeIfChanged(caCertificatePath(dir), toPem(bundle))
  if (chain.length === 0) rmSync(caChainPath(dir), { force: true })
}

function claimDraftKey(dir: string, ca: Certificate): void {
  const draft = draftKeyPath(dir)
  const key = existsSync(draft) ? inspectCaKey(dir, draft).key : undefined
  if (key && matchesKey(ca, key)) move(draft, keptKeyPath(dir, ca))
}

/** Keys are only ever renamed, and never over another file. */
function swapKeys(dir: string, current: Certificate, next: KnownCa): void {
  const [inUse, waiting] = [caKeyPath(dir), keptKeyPath(dir, next.certificate)]
  let aside = keptKeyPath(dir, current)
  // A run that was interrupted before it wrote the bundle has swapped them already.
  if (!existsSync(waiting) && (next.key === 'folder' || existsSync(aside))) return
  while (existsSync(aside)) aside += '~'
  if (existsSync(inUse)) move(inUse, aside)
  if (existsSync(waiting)) move(waiting, inUse)
}

function move(from: string, to: string): void {
  try {
    renameSync(from, to)
    syncFolder(dirname(to))
  } catch (error) {
    throw writeFailure(to, error)
  }
}

function writeIfChanged(path: string, text: string): void {
  if (!existsSync(path) || readFileSync(path, 'utf8') !== text) writeDurably(path, text)
}
