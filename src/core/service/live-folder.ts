import { join, resolve } from 'node:path'
import { SECOND } from '../../lib/duration.js'
import type { Prompter } from '../../lib/transport/prompt-clock.js'
import { type Certificate, type Chain, toPem } from '../../lib/x509/certificate.js'
import type { Issuer } from '../../lib/x509/issue.js'
import { localAuthority, type Signer } from '../authority/authority.js'
import type { LiveVault } from '../authority/vault/live.js'
import { CA_ROTATION, type Rotation, readCaHistory } from '../folder/ca-rotation.js'
import {
  caCertificatePath,
  caChainPath,
  caKeyPath,
  caProblem,
  keptKeyPath,
  readBundle,
  readChain,
  readSigningKey,
} from '../folder/ca-store.js'
import { CONFIG } from '../folder/config/config-file.js'
import { ClusterFolder } from '../folder/folder.js'
import { stampOf } from './file-stamp.js'

/** After a failed load, wait this long, so that a broken folder or Vault is not tried at every request. */
const RETRY_MS = SECOND

export interface Snapshot {
  /** Every snapshot's folder has the same `state` and `ledger`. */
  folder: ClusterFolder
  /** Its `keyPem` is never set: a service hands the CA key to nobody. */
  signer: Signer
  /** The CAs that the cluster trusts. */
  bundle: Chain
  bundlePem: string
  rotation: Rotation | undefined
}

export interface KeySource {
  caKeyFile?: string | undefined
  /** Asks for the key's passphrase, at start-up only. */
  prompter?: Prompter | undefined
}

/** A cluster folder that other processes change while a service runs on it. */
export class LiveFolder {
  readonly #watched: string[]
  /** The keys of the bundle's CAs that have been read, by fingerprint. */
  readonly #issuers = new Map<string, Issuer>()
  #latest: { stamp: string; snapshot: Promise<Snapshot>; failedAt?: number } | undefined
  #lastGood: { snapshot: Snapshot; pkiStamp: string } | undefined
  #vault: LiveVault | undefined

  static async open(dir: string, { caKeyFile, prompter }: KeySource = {}): Promise<LiveFolder> {
    const live = new LiveFolder(resolve(dir), caKeyFile)
    await live.#load(prompter)
    return live
  }

  private constructor(
    readonly dir: string,
    private readonly caKeyFile: string | undefined,
  ) {
    this.#watched = [join(dir, CONFIG), join(dir, CA_ROTATION), caCertificatePath(dir), caChainPath(dir)]
  }

  /** Returns the same object until the folder changes. Throws while the folder is unusable. */
  current(): Promise<Snapshot> {
    // Not awaited: a node that needs no certificate can check in while Vault is down.
    this.#vault?.check().catch(() => undefined)
    const stamp = `${stampOf(this.#watched)} ${this.#vault?.signer.certificate.fingerprint}`
    const last = this.#latest
    const retry = last?.failedAt !== undefined && performance.now() - last.failedAt >= RETRY_MS
    if (last?.stamp === stamp && !retry) return last.snapshot
    // One load at a time, so that an older load cannot finish after a newer one.
    const load = () => this.#load()
    const next: typeof last = { stamp, snapshot: last ? last.snapshot.then(load, load) : load() }
    next.snapshot.catch(() => {
      next.failedAt = performance.now()
    })
    this.#latest = next
    return next.snapshot
  }

  /** Throws while it cannot sign. */
  async checkSigning(): Promise<void> {
    await this.current()
    await this.#vault?.check()
  }

  /** The CA of a rotation that is not signing. Throws unless its key was read earlier or is kept in pki/. */
  formerIssuer(certificate: Certificate): Promise<Issuer> {
    return this.#issuer(certificate, keptKeyPath(this.dir, certificate))
  }

  async #load(prompter?: Prompter): Promise<Snapshot> {
    const before = this.#lastGood
    const folder = before ? before.snapshot.folder.reread() : ClusterFolder.open(this.dir)
    // A rotation writes the chain before the bundle, so reading in this order never finds a CA without its chain.
    const bundle = readBundle(this.dir)
    const chain = readChain(this.dir)
    const { rotation } = readCaHistory(this.dir)
    const bundlePem = toPem(bundle)
    const pkiStamp = JSON.stringify([bundlePem, toPem(chain), rotation?.began, rotation?.stage, folder.settings])
    const sameIssuer = !this.#vault || this.#vault.signer === before?.snapshot.signer
    const samePki = before?.pkiStamp === pkiStamp && sameIssuer
    if (samePki && before.snapshot.folder === folder) return before.snapshot
    const pki = samePki
      ? before.snapshot
      : { signer: await this.#signer(folder, bundle[0], chain, prompter), bundle, bundlePem, rotation }
    for (const known of this.#issuers.keys()) {
      if (!bundle.some(({ fingerprint }) => fingerprint === known)) this.#issuers.delete(known)
    }
    this.#lastGood = { snapshot: { ...pki, folder }, pkiStamp }
    return this.#lastGood.snapshot
  }

  async #signer(folder: ClusterFolder, ca: Certificate, chain: Certificate[], prompter?: Prompter): Promise<Signer> {
    if (folder.settings.vault) {
      const { LiveVault } = await import('../authority/vault/live.js')
      this.#vault = await LiveVault.open(folder.settings.vault, folder.settings, () => readBundle(this.dir))
      return this.#vault.signer
    }
    this.#vault = undefined
    const problem = caProblem(this.dir, ca)
    if (problem) throw problem
    const issuer = await this.#issuer(ca, this.caKeyFile || caKeyPath(this.dir), prompter)
    return { authority: localAuthority(issuer, chain), certificate: ca, keyPem: undefined }
  }

  async #issuer(certificate: Certificate, keyFile: string, prompter?: Prompter): Promise<Issuer> {
    const { key } =
      this.#issuers.get(certificate.fingerprint) ?? (await readSigningKey(this.dir, keyFile, certificate, prompter))
    this.#issuers.set(certificate.fingerprint, { certificate, key })
    return { certificate, key }
  }
}
