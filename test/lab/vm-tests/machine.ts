import { execa } from 'execa'
import { addressOf, eventually, type Host, handshake } from '../hosts.js'

// A login costs the emulated machine seconds, so the tests share one connection. It is root's, which logind spares.
const SSH = [
  'ControlMaster=auto',
  `ControlPath=${process.env.LAB}/vm.ssh`,
  'ControlPersist=yes',
  'ServerAliveInterval=20',
].map((option) => `-o${option}`)

/** For one step. It is reached only when a test fails, and leaves room for a machine that is ten times slower. */
export const PATIENCE_MS = 300_000

/** Runs a script as root on the emulated machine, and returns its output less the final newline. Throws if it fails. */
async function sh(script: string, input: string | Uint8Array = ''): Promise<string> {
  return (await execa('ssh', [...SSH, 'root@vm', `set -e\n${script}`], { input })).stdout
}

const address = addressOf('vm')
export const vm = { address, sh, served: () => handshake(address) }

export const write = (path: string, text: string) => sh(`install -Dm644 /dev/stdin ${path}`, `${text}\n`)

export async function copyFolder(from: string, to: string): Promise<void> {
  const { stdout } = await execa('tar', ['-cC', from, '.'], { encoding: 'buffer', stripFinalNewline: false })
  await sh(`mkdir -p ${to}; tar -xmC ${to} --no-same-owner`, stdout)
}

/** Looks only once a second, since each look takes the machine's one core from the work. */
export const until = <T>(check: () => T | Promise<T>, what: string) => eventually(check, what, PATIENCE_MS, 1000)

export const serialOf = async (node: Pick<Host, 'served'>) => (await node.served())?.serialNumber

export const property = (unit: string, key: string) => sh(`systemctl show -p ${key} --value ${unit}`)

/**
 * Has a timer start its service, and waits until that has run. Returns its result. The timer is started with the clock
 * set back, so that its next turn is past once the clock is right again. It needs `withoutRandomDelays`.
 */
export async function runByTimer(unit: string): Promise<string> {
  const ended = `systemctl show -p InactiveEnterTimestampMonotonic --value ${unit}.service`
  const before = await sh(`systemctl stop ${unit}.timer; rm -f /var/lib/systemd/timers/stamp-${unit}.timer; ${ended}
    { date -s '-2 days'; systemctl start ${unit}.timer; date -s '+2 days'; } >/dev/null`)
  await until(async () => (await sh(ended)) !== before, `${unit}.timer to run its service`)
  return sh(`systemctl stop ${unit}.timer; systemctl show -p Result --value ${unit}.service`)
}

export const withoutRandomDelays = () =>
  write('/run/systemd/system/certlet-.timer.d/lab.conf', '[Timer]\nRandomizedDelaySec=0\nAccuracySec=1s')

export async function reboot(): Promise<void> {
  const bootId = () => sh('cat /proc/sys/kernel/random/boot_id')
  const before = await bootId()
  await sh('systemd-run --no-block systemctl reboot').catch(() => undefined)
  await execa('ssh', [...SSH, '-O', 'exit', 'root@vm'], { reject: false })
  await until(async () => (await bootId()) !== before, 'the machine to be back')
}

/** Gives the kubelet's unit a hook that runs at each start with another certificate than the one in use now. */
export async function onOtherCertificate(directive: 'ExecStartPre' | 'ExecStartPost', script: string) {
  const [certificate, dropIn] = ['/var/lib/kubelet/pki/kubelet.crt', '/run/systemd/system/kubelet.service.d/hook.conf']
  await write('/run/hook', `! cmp -s ${certificate} /run/known.crt || exit 0\n${script}`)
  await write(dropIn, `[Service]\n${directive}=/bin/sh /run/hook`)
  await sh(`cp ${certificate} /run/known.crt; systemctl daemon-reload`)
  // The next reload forgets the drop-in; until then the hook does nothing.
  return async () => void (await sh(`rm ${dropIn}; : >/run/hook`))
}

export const journal = () =>
  sh(
    'journalctl --no-pager -n 80 _PID=1 + SYSLOG_IDENTIFIER=env SYSLOG_IDENTIFIER=sh SYSLOG_IDENTIFIER=certlet | grep -Ev "user.*1000|UID 1000|Consumed"',
  )
