import { Flags } from '@oclif/core'
import { stderrColour, stdoutColour } from '../src/core/cli/colour.js'
import { CertletCommand, type Report } from '../src/core/cli/command.js'
import { type Audience, Demo, Sandbox, type Sighting } from '../src/features/demo/index.js'
import { CertletError } from '../src/lib/errors.js'

const NODES = 3

export default class DemoCommand extends CertletCommand {
  static override summary = 'See the main job on sandbox nodes, with no root, Docker or cluster.'
  static override description =
    'Starts three SSH servers and stand-in kubelets on 127.0.0.1, and runs the real commands and node scripts on ' +
    'them. Everything lives in one temporary folder, which is removed at the end; --dir is not used.'
  static override examples = ['<%= config.bin %> demo', '<%= config.bin %> demo --keep']
  static override flags = {
    keep: Flags.boolean({ summary: 'Leave the nodes up until Ctrl-C, and print commands to try.' }),
  }

  protected async report(): Promise<Report> {
    const { flags } = await this.parse(DemoCommand)
    const stop = stopSignal()
    const sandbox = await Sandbox.start(NODES)
    let kept = false
    try {
      const demo = new Demo(sandbox, narrate(flags.json), stop)
      const json = { sandbox: true, ...(await demo.play()) }
      stop.throwIfAborted()
      const done = `\nAll ${NODES} sandbox kubelets are verified.`
      if (!flags.keep) return { json, text: `${done} To try commands on them, run: certlet demo --keep` }
      const invitation = demo.invitation()
      // The nodes' open ports keep this process alive after the report.
      stop.addEventListener('abort', () => sandbox.close())
      kept = true
      const text = [`${done} They stay up until Ctrl-C. In another terminal, try:`, ...invitation.commands].join('\n  ')
      return { json: { ...json, kept: invitation }, text }
    } finally {
      if (!kept) await sandbox.close()
    }
  }
}

function stopSignal(): AbortSignal {
  const controller = new AbortController()
  const reason = new CertletError(
    'interrupted',
    'the demo was stopped',
    'Its sandbox is gone; run it again at any time.',
  )
  for (const name of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.on(name, () => controller.abort(reason))
  return controller.signal
}

function narrate(json: boolean): Audience {
  const [stream, colour] = json ? [process.stderr, stderrColour] : [process.stdout, stdoutColour]
  const say = (line: string) => stream.write(`${line}\n`)
  const describe = (seen: Sighting): string =>
    seen.verified
      ? `${colour.green('✔')} ${seen.dialled}  verified, serial ${seen.serial}`
      : `${colour.red('✖')} ${seen.dialled}  rejected: ${seen.reason}`
  let steps = 0
  say(`These ${NODES} nodes are a sandbox: SSH servers and stand-in kubelets on 127.0.0.1, in a temporary folder.`)
  say('The commands, the node scripts and the TLS handshakes are the real ones.')
  return {
    output: stream.fd,
    step: (title) => say(colour.bold(`\n${++steps}. ${title}`)),
    command: (args) => say(colour.cyan(`$ certlet ${args.join(' ')}`)),
    sightings: (sightings) => say(sightings.map(describe).join('\n')),
  }
}
