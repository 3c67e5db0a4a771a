import { readdirSync } from 'node:fs'
import { join } from 'node:path'

export const BUNDLE = 'pki/kubelet-ca.crt'
export const KEY = 'pki/kubelet-ca.key'
export const keptKeys = ({ dir }) => readdirSync(join(dir, 'pki')).filter((name) => name.startsWith('kubelet-ca.key.'))
export const caFiles = ({ pkiDir }) => readdirSync(pkiDir).filter((name) => name.startsWith('kubelet-ca'))
export const refusal = async (certlet, line) => {
  const { error, exitCode } = await certlet.json(line)
  return [error?.code, exitCode]
}
