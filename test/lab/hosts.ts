import { createPrivateKey, X509Certificate } from 'node:crypto'
import { readFileSync } from 'node:fs'
import { setTimeout as sleep } from 'node:timers/promises'
import { connect } from 'node:tls'
import { execa } from 'execa'

const PKI = '/var/lib/kubelet/pki'

export interface Host {
  name: string
  address: string
  /** Runs a script as root, without SSH, and returns its output less the final newline. Throws if it fails. */
  sh(script: string): Promise<string>
  /** The certificate that a client dialling the address is shown, if anything answers. */
  served(): Promise<X509Certificate | undefined>
  /** How many times `systemctl` has been asked to restart the kubelet. */
  restarts(): Promise<number>
  /** Whether a kubelet that started now would find a certificate and its key. */
  pairMatches(): Promise<boolean>
}

export function host(n: number): Host {
  const name = `n${n}`
  const address = addressOf(name)
  const sh = async (script: string) => (await execa('on', [name, 'sh', '-ec', script], { stdin: 'ignore' })).stdout
  return {
    name,
    address,
    sh,
    served: () => handshake(address),
    async restarts() {
      const calls = await sh('touch /var/log/systemctl.log; cat /var/log/systemctl.log')
      return calls.split('\n').filter((call) => / (try-)?restart /.test(call)).length
    },
    async pairMatches() {
      const [certificate, key] = await Promise.all(
        ['crt', 'key'].map((type) => sh(`[ ! -e ${PKI}/kubelet.${type} ] || cat ${PKI}/kubelet.${type}`)),
      )
      if (!certificate || !key) return false
      return new X509Certificate(certificate).checkPrivateKey(createPrivateKey(key))
    },
  }
}

/** Hands out hosts `first` to `last`, one a call, so that no test meets what another left behind. */
export function hostPool(first: number, last: number): () => Host {
  let next = first
  return () => {
    if (next > last) throw new Error(`hosts n${first} to n${last} are all used; widen the pool`)
    return host(next++)
  }
}

/** Repeats `check` until it returns something truthy, and returns that. A throw counts as "not yet". */
export async function eventually<T>(check: () => T | Promise<T>, what: string, timeoutMs = 60_000, intervalMs = 200) {
  const deadline = performance.now() + timeoutMs
  let cause: unknown
  do {
    try {
      const result = await check()
      if (result) return result
      cause = undefined
    } catch (error) {
      cause = error
    }
    await sleep(intervalMs)
  } while (performance.now() < deadline)
  throw new Error(`waited ${timeoutMs / 1000} s for ${what}`, { cause })
}

export function addressOf(name: string): string {
  if (!process.env.LAB) throw new Error('these tests need a lab; start them with test/lab/run')
  const lines = readFileSync(`${process.env.LAB}/nodes`, 'utf8').split('\n')
  const address = lines.find((line) => line.startsWith(`${name} `))?.split(' ')[1]
  if (!address) throw new Error(`the lab has no host ${name}; raise LAB_HOSTS`)
  return address
}

// Node sends no SNI to an IP address, and neither does the API server.
export function handshake(address: string, servername?: string): Promise<X509Certificate | undefined> {
  return new Promise((resolve) => {
    const socket = connect({ host: address, port: 10250, servername, rejectUnauthorized: false, timeout: 10_000 })
    const finish = (certificate?: X509Certificate) => {
      resolve(certificate)
      socket.destroy()
    }
    socket.once('secureConnect', () => finish(socket.getPeerX509Certificate()))
    for (const event of ['error', 'timeout', 'close']) socket.on(event, () => finish())
  })
}
