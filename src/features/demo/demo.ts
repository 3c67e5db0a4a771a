import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { CertletError } from '../../lib/errors.js'
import { type Verdict, verify } from './client.js'
import type { SandboxNode } from './node.js'
import { Operator, shellWord } from './operator.js'
import type { Sandbox } from './sandbox.js'

export type Sighting = { name: string; dialled: string } & Verdict

/** Whoever watches the demo. */
export interface Audience {
  /** The file descriptor for the commands' own output. */
  output: number
  step(title: string): void
  command(args: readonly string[]): void
  sightings(sightings: readonly Sighting[]): void
}

const extraName = (node: SandboxNode): string => `${node.name}.demo.example`

/** The main job on a sandbox's nodes, by the real commands, and judged by a client that owes nothing to certlet. */
export class Demo {
  private readonly operator: Operator
  private readonly caFile: string

  constructor(
    private readonly sandbox: Sandbox,
    private readonly audience: Audience,
    private readonly signal: AbortSignal,
  ) {
    this.operator = new Operator(sandbox)
    this.caFile = join(this.operator.dir, 'pki', 'kubelet-ca.crt')
  }

  async play(): Promise<Record<'before' | 'bootstrapped' | 'rotated', Sighting[]>> {
    const { audience, sandbox } = this
    audience.step('Each kubelet has signed its own certificate, so a verifying client rejects it')
    const before = await this.dial((node) => node.name, undefined)
    insist(before, ({ verified }) => !verified, 'was verified before it had a certificate from the CA')

    audience.step('Make a CA for the kubelets')
    await this.certlet('pki', 'init')
    const ca = readFileSync(this.caFile, 'utf8')

    audience.step('Give each node a certificate, over SSH; its key is made on the node')
    for (const node of sandbox.nodes) {
      const role = node === sandbox.nodes[0] ? 'control-plane' : 'worker'
      const flags = ['--kubelet-port', `${node.kubeletPort}`, '--role', role, '--extra-sans', extraName(node)]
      await this.certlet('node', 'bootstrap', node.name, ...flags, '--settle', '0')
    }

    audience.step('The same client, trusting that one CA, verifies every kubelet')
    const bootstrapped = await this.dial((node) => node.name, ca)
    insist(bootstrapped, ({ verified }) => verified, 'was rejected after its bootstrap')

    audience.step('Replace every key and certificate, with nothing to retype')
    await this.certlet('certs', 'rotate', '--settle', '0')
    await this.certlet('certs', 'status')

    audience.step('The client sees new certificates, which still hold the extra names')
    const rotated = await this.dial(extraName, ca)
    const old = bootstrapped.map((sighting) => sighting.verified && sighting.serial)
    insist(rotated, (now) => now.verified && !old.includes(now.serial), 'showed no new, valid certificate')
    return { before, bootstrapped, rotated }
  }

  /** For a sandbox that stays up: the script that stands for `certlet` there, and command lines worth trying. */
  invitation(): { folder: string; certlet: string; commands: string[] } {
    const certlet = this.operator.writeWrapper()
    const commands = this.sandbox.nodes.slice(0, 1).flatMap((node) => [
      [certlet, 'certs', 'status'],
      [certlet, 'certs', 'rotate', node.name],
      [certlet, 'certs', 'rollback', node.name],
      ['curl', '--cacert', this.caFile, `https://localhost:${node.kubeletPort}/healthz`],
      ['ls', '-l', node.machine.path('var/lib/kubelet/pki')],
    ])
    return { folder: this.sandbox.folder, certlet, commands: commands.map((words) => words.map(shellWord).join(' ')) }
  }

  private certlet(...args: string[]): Promise<void> {
    this.audience.command(args)
    return this.operator.run(args, this.audience.output, this.signal)
  }

  private async dial(nameOf: (node: SandboxNode) => string, ca: string | undefined): Promise<Sighting[]> {
    const sightings = await Promise.all(
      this.sandbox.nodes.map(async (node) => {
        const dialled = nameOf(node)
        return { name: node.name, dialled, ...(await verify(node.kubeletPort, dialled, ca)) }
      }),
    )
    this.audience.sightings(sightings)
    return sightings
  }
}

function insist(sightings: readonly Sighting[], holds: (sighting: Sighting) => boolean, otherwise: string): void {
  const odd = sightings.find((sighting) => !holds(sighting))
  if (odd)
    throw new CertletError('demo-failed', `${odd.name} ${otherwise}`, 'This is a bug in certlet: please report it.')
}
