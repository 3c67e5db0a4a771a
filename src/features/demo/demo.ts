import type { Report } from '../../core/cli/command.js'
import { showExpiry } from './expiry-demo.js'
import { pairPath } from './kubeadm/files.js'
import { showKubelets } from './kubelet-demo.js'
import { Sandbox } from './sandbox.js'
import { commandLine, SandboxCli } from './sandbox-cli.js'
import { Transcript } from './transcript.js'

const NODES = 3
const INTRODUCTION = `This cluster is a sandbox: ${NODES} SSH servers on 127.0.0.1, with their files in a temporary folder.
Its kubelets, API server, etcd, scheduler and controller manager are stand-ins.
The commands, the node scripts, the certificates and the TLS handshakes are the real ones.`

/** Runs the main jobs on sandbox nodes. With `keep`, the nodes stay up until `stop` is aborted. */
export async function runDemo({ keep, json }: { keep: boolean; json: boolean }, stop: AbortSignal): Promise<Report> {
  const sandbox = await Sandbox.start(NODES, { controlPlanes: 1 })
  let isKept = false
  try {
    const cli = new SandboxCli(sandbox)
    const transcript = new Transcript(cli, json, stop)
    transcript.print(INTRODUCTION)
    const repaired = sandbox.cluster ? await showExpiry(transcript, sandbox.cluster) : []
    const result = { sandbox: true, repaired, ...(await showKubelets(transcript, sandbox.nodes, cli.caFile)) }
    stop.throwIfAborted()
    const done = `\n${repaired.length > 0 ? 'The cluster is back. ' : ''}All ${NODES} sandbox kubelets are verified.`
    if (!keep) return { json: result, text: `${done} To try commands on them, run: certlet demo --keep` }
    const kept = suggestCommands(sandbox, cli)
    // The nodes' open ports keep this process alive after the report.
    stop.addEventListener('abort', () => sandbox.close())
    isKept = true
    const text = [`${done} They stay up until Ctrl-C. In another terminal, try:`, ...kept.commands].join('\n  ')
    return { json: { ...result, kept }, text }
  } finally {
    if (!isKept) await sandbox.close()
  }
}

/** `certlet` is the path of a script that runs certlet against the sandbox. */
function suggestCommands(sandbox: Sandbox, cli: SandboxCli): { folder: string; certlet: string; commands: string[] } {
  const certlet = cli.writeWrapper()
  const commands = sandbox.nodes.slice(0, 1).flatMap(({ name, machine, kubeletPort }) => {
    const client = machine.path(pairPath('apiserver-kubelet-client'))
    const login = ['--cert', `${client}.crt`, '--key', `${client}.key`]
    return [
      [certlet, 'cluster', 'status'],
      [certlet, 'cluster', 'renew'],
      [certlet, 'cluster', 'rollback', name],
      [certlet, 'certs', 'status'],
      [certlet, 'certs', 'rotate', name],
      [certlet, 'certs', 'rollback', name],
      ['curl', '--cacert', cli.caFile, ...login, `https://localhost:${kubeletPort}/healthz`],
      ['ls', '-l', machine.path('var/lib/kubelet/pki')],
    ]
  })
  return { folder: sandbox.folder, certlet, commands: commands.map(commandLine) }
}
