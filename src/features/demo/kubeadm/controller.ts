import type { Pair } from '../kubelet.js'
import { LOOPBACK } from '../listener.js'
import type { LeafName } from './certificates.js'
import { KUBERNETES, PKI } from './files.js'
import { httpListener } from './http.js'
import { type Host, StaticPod } from './static-pod.js'

/** A stand-in for the scheduler or the controller manager. It reads its login only at its start. */
export class Controller extends StaticPod {
  override reloads = false
  private readonly health = httpListener(() => [200, 'ok'], { pair: () => this.selfSigned })
  readonly listeners = [this.health]
  protected readonly leaves: [LeafName]
  protected readonly mounts: string[]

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

  protected flags() {
    const signing = { 'cluster-signing-cert-file': `${PKI}/ca.crt`, 'cluster-signing-key-file': `${PKI}/ca.key` }
    return {
      'bind-address': LOOPBACK,
      ...(this.role === 'controller-manager' && signing),
      kubeconfig: `${KUBERNETES}/${this.role}.conf`,
      'leader-elect': 'true',
      'secure-port': this.health.port,
    }
  }
}
