// What --add-san and --remove-san ask for. Each list of names is changed by itself, so that none loses another name.
import { InputError } from '../../../lib/errors.js'
import { isObjectName } from '../../../lib/kube/names.js'
import { quoted } from '../../../lib/text.js'
import { isAddress, parseSanList } from '../../../lib/x509/names.js'
import type { Leaf } from '../model.js'

/** Normalised DNS names and addresses. */
export interface SanChange {
  add: readonly string[]
  remove: readonly string[]
}

/** Undefined if neither flag is given. */
export function parseSanChange(added: readonly string[] = [], removed: readonly string[] = []): SanChange | undefined {
  if (added.length + removed.length === 0) return undefined
  const change = { add: parseNames(added, '--add-san'), remove: parseNames(removed, '--remove-san') }
  for (const name of change.add) {
    if (change.remove.includes(name)) {
      throw new InputError('bad-flag', `${name} is in both --add-san and --remove-san`, 'Give it to only one of them.')
    }
    // With such a name in certSANs, kubeadm upgrade and kubeadm join would fail.
    if (!isAddress(name) && !isObjectName(name.replace(/^\*\./, ''))) {
      const hint = 'Use only letters, digits, "-" and ".".'
      throw new InputError('bad-name', `--add-san ${quoted(name)} has a character that kubeadm refuses`, hint)
    }
  }
  return change
}

function parseNames(values: readonly string[], flag: string): string[] {
  // An empty value is most often a shell variable that was not set.
  if (values.some((value) => /^[\s,]*$/.test(value))) {
    throw new InputError('bad-name', `${flag} is empty`, 'Give a DNS name or an address.')
  }
  return parseSanList(values, flag)
}

export function changedNames({ add, remove }: SanChange, names: readonly string[]): string[] {
  return [...new Set([...names, ...add])].filter((name) => !remove.includes(name))
}

/** The names that this leaf is to have. Undefined if it has them already, or is not the API server's. */
export function sansAfter(change: SanChange, { name, chain: [certificate] }: Leaf): string[] | undefined {
  if (name !== 'apiserver' || !certificate) return undefined
  const { sans } = certificate
  const changes = change.add.some((one) => !sans.includes(one)) || change.remove.some((one) => sans.includes(one))
  return changes ? changedNames(change, sans) : undefined
}

/** Whether a client that dials `host` accepts a certificate with this SAN. A wildcard stands for one label. */
export const covers = (san: string, host: string): boolean =>
  san === host || (!isAddress(host) && san === host.replace(/^[^.]+(?=\.)/, '*'))
