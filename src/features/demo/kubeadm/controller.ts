import { parse } from 'yaml'
import { tryOr } from '../../../lib/errors.js'
import type { Pair } from '../kubelet.js'
import { LOOPBACK } from '../listener.js'
import { type LeafName, splitBundle } from './certificates.js'
import { CLUSTER_CA, KUBERNETES, PKI } from './files.js'
import { httpListener, type Reply } from './http.js'
import { type Host, StaticPod } from './static-pod.js'

/** A stand-in for the scheduler or the controller manager. It reads its login only at its start. */
export class Controller extends StaticPod {
  override reloads = false
  private readonly health = httpListener(() => this.answerHealthCheck(), { pair: () => this.selfSigned })
  readonly listeners = [this.health]
  protected readonly leaves: [LeafName]
  protected readonly mounts: string[]
  protected override readonly bundles = [CLUSTER_CA]
  private startedWith = ''

  constructor(
    host: Host,
    private readonly role: 'scheduler' | 'controller-manager',
    private readonly selfSigned: Pair,
  ) {
    super(`kube-${role}`, role === 'scheduler' ? 800_000 : 900_000, host)
    this.leaves = [`${role}.conf`]
    this.mounts = [`${KUBERNETES}/${role}.conf`, PKI]
  }

  get login(): string | undefined {
    return this.pair(this.leaves[0])?.cert
  }

  /** What a controller manager publishes in kube-root-ca.crt. */
  get rootCas(): string | undefined {
    return this.bundle(CLUSTER_CA)
  }

  /** A controller manager exits unless its signing file holds one certificate. */
  override async start(): Promise<void> {
    if (this.pid) return
    const command = this.command()
    this.startedWith = command.join()
    const signingFile = /--cluster-signing-cert-file=([^,]+)/.exec(this.startedWith)?.[1]
    if (!signingFile || splitBundle(this.host.files.readBundle(signingFile)).length < 2) await super.start()
  }

  /** A kubelet takes some seconds to replace a pod whose manifest has changed. Here that happens at the next check. */
  private answerHealthCheck(): Reply {
    if (this.startedWith !== this.command().join()) void this.stop().then(() => this.start())
    return [200, 'ok']
  }

  /** A CA rotation edits this manifest. */
  protected override command(): string[] {
    return tryOr(super.command(), () => parse(this.host.files.read(this.manifestPath)).spec.containers[0].command)
  }

  protected flags() {
    const signing = {
      'cluster-signing-cert-file': CLUSTER_CA,
      'cluster-signing-key-file': `${PKI}/ca.key`,
      'root-ca-file': CLUSTER_CA,
    }
    return {
      'bind-address': LOOPBACK,
      ...(this.role === 'controller-manager' && signing),
      kubeconfig: `${KUBERNETES}/${this.role}.conf`,
      'leader-elect': 'true',
      'secure-port': this.health.port,
    }
  }
}
