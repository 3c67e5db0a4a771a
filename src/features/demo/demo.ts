import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { connect } from 'node:tls'
import { stderrColour, stdoutColour } from '../../core/cli/colour.js'
import type { Report } from '../../core/cli/command.js'
import { CertletError, codeOf, messageOf } from '../../lib/errors.js'
import { LOOPBACK } from './listener.js'
import type { SandboxNode } from './node.js'
import { Sandbox } from './sandbox.js'
import { commandLine, SandboxCli } from './sandbox-cli.js'

const NODES = 3

type Handshake = { name: string; dialled: string } & (
  | { verified: true; serial: string }
  | { verified: false; reason: string }
)

/** Runs the main job on sandbox nodes. With `keep`, the nodes stay up until `stop` is aborted. */
export async function runDemo({ keep, json }: { keep: boolean; json: boolean }, stop: AbortSignal): Promise<Report> {
  const sandbox = await Sandbox.start(NODES)
  let isKept = false
  try {
    const demo = new Demo(sandbox, json, stop)
    const result = { sandbox: true, ...(await demo.run()) }
    stop.throwIfAborted()
    const done = `\nAll ${NODES} sandbox kubelets are verified.`
    if (!keep) return { json: result, text: `${done} To try commands on them, run: certlet demo --keep` }
    const kept = demo.suggestCommands()
    // The nodes' open ports keep this process alive after the report.
    stop.addEventListener('abort', () => sandbox.close())
    isKept = true
    const text = [`${done} They stay up until Ctrl-C. In another terminal, try:`, ...kept.commands].join('\n  ')
    return { json: { ...result, kept }, text }
  } finally {
    if (!isKept) await sandbox.close()
  }
}

const extraName = (node: SandboxNode): string => `${node.name}.demo.example`

class Demo {
  private readonly cli: SandboxCli
  private readonly caFile: string
  private readonly output: NodeJS.WriteStream & { fd: number }
  private readonly colour: typeof stdoutColour
  private steps = 0

  constructor(
    private readonly sandbox: Sandbox,
    json: boolean,
    private readonly signal: AbortSignal,
  ) {
    this.cli = new SandboxCli(sandbox)
    this.caFile = join(this.cli.dir, 'pki', 'kubelet-ca.crt')
    this.output = json ? process.stderr : process.stdout
    this.colour = json ? stderrColour : stdoutColour
  }

  async run(): Promise<Record<'before' | 'bootstrapped' | 'rotated', Handshake[]>> {
    const { nodes } = this.sandbox
    this.print(
      `These ${NODES} nodes are a sandbox: SSH servers and stand-in kubelets on 127.0.0.1, in a temporary folder.`,
    )
    this.print('The commands, the node scripts and the TLS handshakes are the real ones.')

    this.step('Each kubelet has signed its own certificate, so a verifying client rejects it')
    const before = await this.verifyAll((node) => node.name, undefined)
    requireAll(before, ({ verified }) => !verified, 'was verified before it had a certificate from the CA')

    this.step('Make a CA for the kubelets')
    await this.certlet('pki', 'init')
    const ca = readFileSync(this.caFile, 'utf8')

    this.step('Give each node a certificate, over SSH; its key is made on the node')
    for (const node of nodes) {
      const role = node === nodes[0] ? 'control-plane' : 'worker'
      const flags = ['--kubelet-port', `${node.kubeletPort}`, '--role', role, '--extra-sans', extraName(node)]
      await this.certlet('node', 'bootstrap', node.name, ...flags, '--settle', '0')
    }

    this.step('The same client, trusting that one CA, verifies every kubelet')
    const bootstrapped = await this.verifyAll((node) => node.name, ca)
    requireAll(bootstrapped, ({ verified }) => verified, 'was rejected after its bootstrap')

    this.step('Replace every key and certificate, with nothing to retype')
    await this.certlet('certs', 'rotate', '--settle', '0')
    await this.certlet('certs', 'status')

    this.step('The client sees new certificates, which still hold the extra names')
    const rotated = await this.verifyAll(extraName, ca)
    const oldSerials = bootstrapped.map((old) => old.verified && old.serial)
    requireAll(rotated, (now) => now.verified && !oldSerials.includes(now.serial), 'served no new, valid certificate')
    return { before, bootstrapped, rotated }
  }

  /** For --keep. `certlet` is the path of a script that runs certlet against the sandbox. */
  suggestCommands(): { folder: string; certlet: string; commands: string[] } {
    const certlet = this.cli.writeWrapper()
    const commands = this.sandbox.nodes.slice(0, 1).flatMap((node) => [
      [certlet, 'certs', 'status'],
      [certlet, 'certs', 'rotate', node.name],
      [certlet, 'certs', 'rollback', node.name],
      ['curl', '--cacert', this.caFile, `https://localhost:${node.kubeletPort}/healthz`],
      ['ls', '-l', node.machine.path('var/lib/kubelet/pki')],
    ])
    return { folder: this.sandbox.folder, certlet, commands: commands.map(commandLine) }
  }

  private print(line: string): void {
    this.output.write(`${line}\n`)
  }

  private step(title: string): void {
    this.print(this.colour.bold(`\n${++this.steps}. ${title}`))
  }

  private certlet(...args: string[]): Promise<void> {
    this.print(this.colour.cyan(`$ certlet ${args.join(' ')}`))
    return this.cli.run(args, this.output.fd, this.signal)
  }

  private async verifyAll(nameOf: (node: SandboxNode) => string, ca: string | undefined): Promise<Handshake[]> {
    const handshakes = await Promise.all(this.sandbox.nodes.map((node) => verifyKubelet(node, nameOf(node), ca)))
    for (const each of handshakes) {
      if (each.verified) this.print(`${this.colour.green('✔')} ${each.dialled}  verified, serial ${each.serial}`)
      else this.print(`${this.colour.red('✖')} ${each.dialled}  rejected: ${each.reason}`)
    }
    return handshakes
  }
}

/** Uses Node's own TLS client, so that certlet does not judge itself. Without `ca`, it trusts the usual roots. */
function verifyKubelet({ name, kubeletPort: port }: SandboxNode, dialled: string, ca?: string): Promise<Handshake> {
  return new Promise((resolve) => {
    const socket = connect({ host: LOOPBACK, port, servername: dialled, ca, rejectUnauthorized: true }, () => {
      resolve({ name, dialled, verified: true, serial: socket.getPeerCertificate().serialNumber.toLowerCase() })
      socket.destroy()
    })
    socket.on('error', (error) =>
      resolve({ name, dialled, verified: false, reason: codeOf(error) ?? messageOf(error) }),
    )
  })
}

function requireAll(handshakes: Handshake[], isExpected: (handshake: Handshake) => boolean, problem: string): void {
  const wrong = handshakes.find((handshake) => !isExpected(handshake))
  if (!wrong) return
  throw new CertletError('demo-failed', `${wrong.name} ${problem}`, 'This is a bug in certlet: please report it.')
}
