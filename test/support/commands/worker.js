// A process that runs command lines one after another, and so loads Node and the modules only once.
// Each command has the process to itself: its variables, working directory, signals and output are the real ones.
import { setFlagsFromString } from 'node:v8'
import { load } from './load.cjs'

const SIGNALS = ['SIGINT', 'SIGTERM', 'SIGHUP']
const DERIVES_KEYS = /^pki (backup|restore|export|import)/
const { run } = load()
const [endMark] = process.argv.slice(2)

process.on('message', async ({ args, cwd, env }) => {
  for (const name of Object.keys(process.env)) delete process.env[name]
  Object.assign(process.env, env)
  process.chdir(cwd)
  // V8's optimising compiler costs more than it saves, except for key derivation in JavaScript.
  setFlagsFromString(DERIVES_KEYS.test(args.join(' ')) ? '--opt' : '--no-opt')
  process.argv.splice(2, Infinity, ...args)
  // A command is over when the event loop is empty, as for the executable. So whatever it leaves open hangs its test.
  process.channel.unref()
  process.once('beforeExit', finish)
  await run(args)
})

function finish() {
  // A command that keeps its signal handlers, as a service does, counts on the process's end.
  if (SIGNALS.some((signal) => process.listenerCount(signal) > 0) || !process.connected) return
  const exitCode = process.exitCode ?? 0
  process.exitCode = undefined
  process.chdir('/')
  process.channel.ref()
  for (const stream of [process.stdout, process.stderr]) {
    stream.removeAllListeners('error')
    stream.write(`\0${endMark}`)
  }
  process.send(exitCode)
}

process.on('disconnect', () => process.exit(1))
