import { execFileSync } from 'node:child_process'
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { scratch } from '../../support/cli.js'

/** A key pair from ssh-keygen: the private key's path, and the public key as "ssh-ed25519 AAAA…". */
export function keygen(type = 'ed25519', passphrase = '', ...flags) {
  const path = join(scratch(), 'key')
  const size = type === 'rsa' ? ['-b', '2048'] : []
  execFileSync('ssh-keygen', ['-q', '-t', type, '-N', passphrase, '-C', '', '-a', '1', '-f', path, ...size, ...flags])
  return { path, key: readFileSync(`${path}.pub`, 'utf8').trim() }
}
