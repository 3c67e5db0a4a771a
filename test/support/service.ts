import { createInterface } from 'node:readline'
import { onTestFinished } from 'vitest'

/**
 * Runs `serve NAME` in the folder of a `cli()` until `stop` or the end of the test, on 127.0.0.1:0 unless `args` has
 * --listen. `logs` grows as lines arrive. `stop` resolves to the process's result once the last line is in.
 */
export async function startServing(name, certlet, args = [], env = {}) {
  const listen = args.includes('--listen') ? [] : ['--listen', '127.0.0.1:0']
  const running = certlet.run(['serve', name, ...listen, ...args], env)
  const stop = (signal = 'SIGTERM') => {
    running.kill(signal)
    return running
  }
  onTestFinished(async () => void (await stop()))
  const logs = []
  await new Promise((resolve, reject) => {
    createInterface({ input: running.stdout }).on('line', (line) => resolve(logs.push(JSON.parse(line))))
    running.then(({ exitCode, stderr }) => reject(new Error(`serve ${name} exited ${exitCode}: ${stderr}`)))
  })
  return { url: logs[0].url, pins: logs[0].pins, pid: running.pid, logs, stop }
}

export const startEnrollment = (certlet, args, env) => startServing('enrollment', certlet, args, env)

/** Resolves once it has started; `logs` gets the event "leading" when it holds the Lease. */
export const startSigner = (certlet, args, env) => startServing('signer', certlet, args, env)
