import { rmSync } from 'node:fs'
import { join } from 'node:path'
import { describe, expect, test } from 'vitest'
import { initialised } from '../../support/cli.js'
import { host } from '../hosts.js'
import { filesHolding, sampleArguments } from '../leaks.js'

const PASSWORD = { CERTLET_SUDO_PASSWORD: 'openSesame1' }
const CA_KEY = '/var/lib/kubelet/pki/kubelet-ca.key'

const sudoers = (node, ...lines) =>
  node.sh(
    `printf '%s\\n' 'Defaults !fqdn, !compress_io' ${lines.map((line) => `'${line}'`).join(' ')} >/etc/sudoers.d/ops`,
  )
const logsHolding = (node, ...traces) => filesHolding(traces, ['/var/log'], node)
/** The line of a P-256 key's PEM that holds most of its secret. */
const traceOf = (pem) => pem.split('\n')[1]

describe.concurrent('a sudo that records', () => {
  test('sees neither the CA key, on its way there or back, nor its own password', async () => {
    const [node, certlet] = [host(57), await initialised({ env: PASSWORD })]
    await sudoers(node, 'Defaults log_input, log_output, use_pty', 'ops ALL=(ALL) ALL')
    await node.sh(`sed -i "s|^ops:[^:]*|ops:$(openssl passwd -6 ${PASSWORD.CERTLET_SUDO_PASSWORD})|" /etc/shadow
      printf '%s required pam_unix.so nodelay\\n' auth account session >/etc/pam.d/sudo`)
    const [key, seen] = [certlet.read('pki/kubelet-ca.key'), new Set<string>()]

    await sampleArguments(seen, certlet.ok(`node bootstrap ${node.name} -u ops --role control-plane`))
    expect(`${await node.sh(`cat ${CA_KEY}`)}\n`).toBe(key)
    rmSync(join(certlet.dir, 'pki/kubelet-ca.key'))
    await sampleArguments(seen, certlet.ok(`pki import --from-node ${node.name}`))
    expect(certlet.read('pki/kubelet-ca.key')).toBe(key)

    expect(await logsHolding(node, 'sync_ca_files')).not.toEqual([])
    expect(await logsHolding(node, traceOf(key), PASSWORD.CERTLET_SUDO_PASSWORD)).toEqual([])
    expect([...seen].join()).not.toContain(traceOf(key))
  })

  test('is sent no key without openssl, and is asked for none; one that does not record is', async () => {
    const [node, certlet] = [host(58), await initialised()]
    const bootstrap = `node bootstrap ${node.name} -u ops --role control-plane`
    // The stand-in kubelet still needs it.
    await node.sh(`mv /usr/bin/openssl /usr/bin/ssl; sed -i 's/openssl /ssl /' /run/systemd/manager/processes.sh`)
    const before = await node.sh('ls -AR /var/lib/kubelet')
    for (const rules of [
      ['Defaults log_input', 'ops ALL=(ALL) NOPASSWD: ALL'],
      ['ops ALL=(ALL) NOPASSWD: LOG_INPUT: ALL'],
    ]) {
      await sudoers(node, ...rules)
      for (const line of [bootstrap, `${bootstrap} --dry-run`]) {
        const { exitCode, stderr } = await certlet.run(line)
        expect([exitCode, stderr]).toEqual([1, expect.stringMatching(/sudo would record.*Install openssl/s)])
      }
    }
    expect(await node.sh('ls -AR /var/lib/kubelet')).toBe(before)

    await sudoers(node, 'Defaults log_input, log_output', 'Defaults:ops !log_input', 'ops ALL=(ALL) NOPASSWD: ALL')
    await certlet.ok(bootstrap)
    const key = await node.sh(`cat ${CA_KEY}`)
    const { error } = await certlet.json(`pki import --from-node ${node.name}`)
    expect(error.code).toBe('output-recorded')
    expect(await logsHolding(node, traceOf(key))).toEqual([])
  })
})
