import { randomUUID } from 'node:crypto'
import { posix } from 'node:path'
import type { Change, Failure, StuckFile } from '../../../core/node/apply-change.js'
import { refuseUnrestartable } from '../../../core/node/guards.js'
import { mustRun, READ_THE_LOG } from '../../../core/node/last-restart.js'
import { handshakeIfListening, KubeletProbe, type ServedCertificate, servesChain } from '../../../core/node/probe.js'
import type { RemoteNode } from '../../../core/node/remote-node.js'
import { certificatesIn } from '../../../core/node/reply.js'
import type { Shell } from '../../../core/node/script.js'
import {
  expectFile,
  type FileChange,
  type ShellCall,
  type Transaction,
  TransactionClient,
} from '../../../core/node/transaction.js'
import { formatDuration } from '../../../lib/duration.js'
import { CertletError } from '../../../lib/errors.js'
import { printable, quoted } from '../../../lib/text.js'
import { type Certificate, toPem } from '../../../lib/x509/certificate.js'
import changeShell from './change.sh?raw'
import type { ConfigEdit } from './config-file.js'
import { readOwnFlag } from './extra-args.js'
import { inspectMode, type ModeFacts } from './facts.js'

/** How a kubelet is to get its certificate. */
interface Mode {
  /** True if it requests a certificate from Kubernetes, false if it reads kubelet.crt. */
  bootstrap: boolean
  /** The new text of its flag file. Undefined removes the file. */
  text: string | undefined
  /** Takes serverTLSBootstrap out of its configuration file. */
  config?: ConfigEdit | undefined
  restart: boolean
  /** One of these CAs must have signed the certificate that it gets. */
  trusted?: readonly Certificate[]
  /** Throws if the certificate is not acceptable. */
  check?(served: ServedCertificate): void
}

/** With serverTLSBootstrap, a kubelet that finds one of these serves it and asks for nothing. */
const REQUESTED_FILES = ['kubelet-server-current.pem', 'kubelet-server-updated.pem', 'kubelet-server.crt']

const SHELL: Shell = {
  uses: ['kubelet', 'restart'],
  sources: [changeShell],
  errors: {
    'kubelet-changed': () => ['the kubelet was restarted, or its flags were changed, meanwhile', 'Run this again.'],
  },
}

/** Moves a kubelet to or from serverTLSBootstrap. To make it request a certificate, its earlier one is removed. */
export class ModeChange implements Change<ServedCertificate> {
  readonly plan: string[] = []
  readonly mark: string
  readonly wasDown: boolean
  readonly transaction: Transaction
  readonly #probe: KubeletProbe
  readonly #restart: boolean
  readonly #requests: boolean
  #before: ServedCertificate | undefined

  constructor(
    readonly node: RemoteNode,
    private readonly facts: ModeFacts,
    private readonly mode: Mode,
  ) {
    if (mode.restart) refuseUnrestartable(facts)
    const { flagFile, listener, kubelet } = facts
    this.mark = mode.bootstrap ? 'signer' : 'files'
    this.wasDown = !listener
    this.#probe = new KubeletProbe(node, facts)
    this.#restart = mode.restart && mustRun(facts)
    this.#requests = mode.bootstrap && (mode.restart || !kubelet.serverTlsBootstrap)
    const edits = mode.text !== flagFile.text
    const flagValue = edits ? readOwnFlag(mode.text) : undefined
    const flag = flagValue === undefined ? undefined : `--rotate-server-certificates=${flagValue}`
    if (edits) this.plan.push(`${flag ? `put ${flag} into` : "take certlet's flag out of"} ${flagFile.path}`)
    if (mode.config) this.plan.push(`take serverTLSBootstrap out of ${printable(mode.config.path)}`)
    const wait = this.#requests ? 'wait for its CSR to be signed, ' : ''
    if (this.#restart) this.plan.push(`restart the kubelet, ${wait}and prove what it serves`)
    else if (!listener) this.plan.push('leave the kubelet stopped')
    this.transaction = this.#transactionFor(edits, flag)
  }

  #transactionFor(edits: boolean, flag: string | undefined): Transaction {
    const { flagFile, socket } = this.facts
    const { config } = this.mode
    const expect: ShellCall[] = [['expect_kubelet_socket', socket]]
    const files: FileChange[] = []
    const check: ShellCall[] = flag ? [['check_flag', flag]] : []
    if (this.#requests) {
      files.push(...REQUESTED_FILES.map((name) => ({ remove: `${this.node.settings.pkiDir}/${name}` })))
      check.push(['await_certificate'], ['check_issuer', toPem(this.mode.trusted ?? [])])
    }
    if (edits) {
      expect.push(expectFile(flagFile.realPath, bytesOf(flagFile.text)))
      files.push(this.#flagFileChange())
    }
    if (config) {
      expect.push(expectFile(config.path, config.text))
      files.push({ write: config.path, content: config.edited, keepDate: this.#keepsDates, keepIfEdited: true })
    }
    return {
      kind: 'kubelet',
      shell: SHELL,
      conflict: 'kubelet-changed',
      expect,
      files,
      ...(this.#restart && { activate: [['restart_in_new_mode']], check, reactivate: [['restart_in_earlier_mode']] }),
      watch: ['kubelet'],
      // The restart, the wait for a certificate, and the restart of a revert.
      timeouts: 3,
      replacesUnfinished: true,
    }
  }

  /** If the kubelet already runs in this mode, a newer file must not look like a half-done upgrade. */
  get #keepsDates(): boolean {
    return !this.#restart && this.mode.bootstrap === this.facts.kubelet.serverTlsBootstrap
  }

  #flagFileChange(): FileChange {
    const { flagFile } = this.facts
    // If a revert fails, this is the only copy of the file as it was. With a name of its own, no later run removes it.
    const backup = `${posix.dirname(flagFile.realPath)}/.kubelet.certlet-old-${randomUUID()}`
    const content = bytesOf(this.mode.text)
    if (!content) return { remove: flagFile.realPath, backup }
    return { write: flagFile.realPath, content, backup, keepDate: this.#keepsDates, keepIfEdited: true }
  }

  async beforeApply(): Promise<void> {
    if (this.#restart) this.#before = await handshakeIfListening(this.node, this.facts)
  }

  async prove(): Promise<ServedCertificate> {
    const served = await this.#probe.awaitHandshake()
    const { requested, installed } = await inspectMode(this.node)
    const [leaf] = served.chain
    const isStale = this.#requests && this.facts.requested[0]?.der.equals(leaf.der)
    if (isStale || !servesChain(served, this.mode.bootstrap ? requested : installed.chain)) {
      const wanted = this.mode.bootstrap ? 'one that the kubelet has just asked for' : 'the one in kubelet.crt'
      throw new CertletError(
        'not-proven',
        `port ${this.node.settings.kubeletPort} shows ${quoted(leaf.subject)}, serial ${leaf.serial}, not ${wanted}`,
        "Check that this port of the target leads to this node's kubelet, and that restartCommand restarts it.",
      )
    }
    this.mode.check?.(served)
    return served
  }

  async proveReverted(): Promise<void> {
    const now = await inspectMode(this.node)
    const { serverTlsBootstrap } = this.facts.kubelet
    if (now.flagFile.text !== this.facts.flagFile.text)
      throw new CertletError('not-proven', `${now.flagFile.path} is not as it was`, READ_THE_LOG)
    if (!this.#restart) return
    // A kubelet that was still waiting for its first certificate serves none.
    if (!this.#before && serverTlsBootstrap && now.listener) return
    const served = await this.#probe.awaitHandshake()
    const inFiles = serverTlsBootstrap ? now.requested : now.installed.chain
    if (servesChain(served, inFiles) || servesChain(served, this.#before?.chain ?? [])) return
    throw new CertletError('not-proven', 'the kubelet does not serve what it did before', READ_THE_LOG)
  }

  stuck({ cause, path, backup, stderr }: StuckFile): CertletError {
    return new CertletError(
      'mode-stuck',
      `${cause.message}, and ${printable(path)} could not be put back from ${printable(backup)}${stderr}`,
      `Repair the disk, take the last --rotate-server-certificates out of ${this.facts.flagFile.path}, and restart the kubelet.`,
    )
  }

  explain({ trouble, output }: Failure): CertletError | undefined {
    const { timeoutMs } = this.node.options
    switch (trouble) {
      case 'no-certificate':
        return new CertletError(
          'no-certificate',
          `the kubelet got no certificate within ${formatDuration(timeoutMs)}`,
          'Is certlet serve signer running? See kubectl get csr, or pass --kubeconfig to be told why.',
        )
      case 'other-issuer':
        return otherIssuer(certificatesIn(output)[0])
      case 'flag-ignored':
        return new CertletError(
          'flag-ignored',
          `the kubelet did not take its last flag from KUBELET_EXTRA_ARGS in ${this.facts.flagFile.path}`,
          "Have its unit read that file and end its command with $KUBELET_EXTRA_ARGS, as kubeadm's does.",
        )
      default:
        return undefined
    }
  }
}

/** For a node that was found in the wanted mode and is proven: deletes the backups that an interrupted run left. */
export async function confirmInterruptedMove(node: RemoteNode, { unconfirmed }: ModeFacts): Promise<void> {
  if (unconfirmed?.state !== 'applied' && unconfirmed?.state !== 'confirming') return
  const transaction = { kind: 'kubelet', shell: { uses: ['pair'] }, conflict: 'changed-meanwhile', timeouts: 0 }
  await new TransactionClient(node, { ...transaction, files: [], resumes: unconfirmed }).confirm()
}

/** A flag file's text has one character for each byte. */
const bytesOf = (text: string | undefined): Buffer | undefined =>
  text === undefined ? undefined : Buffer.from(text, 'latin1')

export function otherIssuer(leaf: Certificate | undefined): CertletError {
  return new CertletError(
    'other-issuer',
    `the kubelet was given a certificate from another CA (${quoted(leaf?.issuer ?? 'unknown')})`,
    'Give the signer this CA (certlet pki push), and look for another approver (certlet doctor). ' +
      'For --approve-only, first run: certlet trust apply --with-cluster-ca',
  )
}
