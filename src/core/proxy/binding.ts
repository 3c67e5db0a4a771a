// certlet.yaml names both the proxy and the source of its password, so it cannot be what says that they belong together.

import { InputError } from '../../lib/errors.js'
import type { Credentials } from '../../lib/net/proxy.js'
import { printable } from '../../lib/text.js'
import type { CredentialsSource, ProxySettings } from '../folder/model.js'
import { approves, originsOf, readApproval } from '../proxy/approval.js'
import type { SourcedLogin } from '../proxy/login.js'
import { describeSource } from '../proxy/values.js'

/** The first of these that exists decides: the source's own word, this checkout's approval, what the nodes have. */
export async function refuseOtherProxy(
  dir: string,
  proxy: ProxySettings,
  source: CredentialsSource,
  login: SourcedLogin,
  isInUse?: (login: Credentials) => Promise<boolean>,
): Promise<void> {
  const origins = originsOf(proxy)
  const wanted = origins.join(' and ')
  const refusal = (cause: string, fix: string): InputError =>
    new InputError(
      'proxy-host-changed',
      printable(`the credentials in ${describeSource(source)} ${cause}`),
      `If certlet.yaml is right, ${fix}`,
    )
  const nameIt =
    'secret' in source
      ? `give the Secret the key proxy, with ${origins.join(',')}`
      : `write them there as ${origins.map((origin) => origin.replace('//', '//USER:PASSWORD@')).join(' and, on a second line, ')}`
  if (login.proxies) {
    if (origins.every((origin) => login.proxies?.includes(origin))) return
    throw refusal(`name another proxy than ${wanted}`, `${nameIt}.`)
  }
  const approval = readApproval(dir)
  if (approval ? approves(approval, proxy) : await isInUse?.(login)) return
  throw refusal(
    `have not been approved for ${wanted} in this checkout`,
    `run certlet proxy set --keep-credentials. Or, as in CI, ${nameIt}.`,
  )
}

/** Stored credentials name only hosts. An approval, where there is one, holds them to the scheme and port too. */
export function refuseOtherOrigin(dir: string, proxy: ProxySettings): void {
  const approval = readApproval(dir)
  if (!approval || approves(approval, proxy)) return
  const message = `the stored credentials have not been approved for ${originsOf(proxy).join(' and ')}`
  throw new InputError(
    'proxy-host-changed',
    message,
    'If certlet.yaml is right, run certlet proxy set --keep-credentials.',
  )
}
