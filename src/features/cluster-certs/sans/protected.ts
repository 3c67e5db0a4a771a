// The names by which the cluster reaches its own API servers.
import { InputError } from '../../../lib/errors.js'
import { parseEndpoint } from '../../../lib/kube/cluster.js'
import { printable } from '../../../lib/text.js'
import { firstAddressOf, normalizeName } from '../../../lib/x509/names.js'
import type { ControlPlane } from '../issue/authority.js'
import { componentOf, leafOf } from '../lookup.js'
import type { NodePki } from '../model.js'
import { changedNames, covers, type SanChange } from './change.js'

export interface ProtectedName {
  name: string | undefined
  /** Completes "it is …". */
  what: string
}

const SERVICE_NAME = /^kubernetes(\.default(\.svc(\..+)?)?)?$/

export const hostOf = (endpoint: string | undefined): string | undefined => parseEndpoint(endpoint)[0]?.host

/** `ranges` is one CIDR, or two with a comma between. */
export function serviceAddresses(ranges = ''): ProtectedName[] {
  const what = 'the address of the Service "kubernetes"'
  return ranges.split(',').map((range) => ({ name: firstAddressOf(range.trim()), what }))
}

function namesUsedBy({ node, pki }: ControlPlane): ProtectedName[] {
  const flags = componentOf(pki, 'kube-apiserver')?.flags
  const serviceNames = apiServerNames(pki).filter((name) => SERVICE_NAME.test(name))
  return [
    {
      name: normalizeName(flags?.get('advertise-address') ?? ''),
      what: `the address that ${node.spec.name} advertises`,
    },
    ...serviceAddresses(flags?.get('service-cluster-ip-range')),
    ...serviceNames.map((name) => ({ name, what: 'a name of the Service "kubernetes"' })),
    ...pki.leaves.map(({ server, path }) => ({
      name: hostOf(server),
      what: `the server in ${printable(path)} on ${node.spec.name}`,
    })),
  ]
}

export const apiServerNames = (pki: NodePki): string[] => leafOf(pki, 'apiserver')?.chain[0]?.sans ?? []

/** Refuses to remove a name that the cluster needs, or the only wildcard that covers one. `others` are further such names. */
export function refuseProtectedSans(
  change: SanChange,
  members: readonly ControlPlane[],
  others: readonly ProtectedName[] = [],
): void {
  const lists = members.map(({ pki }) => apiServerNames(pki))
  for (const { name, what } of [...others, ...members.flatMap(namesUsedBy)]) {
    if (name === undefined) continue
    if (change.remove.includes(name))
      throw refusal(`${name} cannot be removed: it is ${what}`, 'Leave it out of --remove-san.')
    const uncovered = lists.filter((names) => !changedNames(change, names).some((san) => covers(san, name)))
    const wildcard = uncovered.flat().find((san) => covers(san, name))
    if (wildcard) {
      throw refusal(
        `${wildcard} cannot be removed: it alone covers ${name}, which is ${what}`,
        `Also give --add-san ${name}.`,
      )
    }
  }
}

const refusal = (message: string, hint: string) => new InputError('protected-san', message, hint)
