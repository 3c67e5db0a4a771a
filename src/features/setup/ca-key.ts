// What setup says of the CA key, before and after.
import { existsSync } from 'node:fs'
import { resolve } from 'node:path'
import { sharesKey } from '../../core/authority/signer.js'
import type { Context } from '../../core/context/context.js'
import { caCertificatePath, caKeyPath, readSigningCa } from '../../core/folder/ca-store.js'
import type { NodeSpec } from '../../core/folder/model.js'
import { namesOf } from '../../lib/collections.js'
import { listed, shellWord } from '../../lib/text.js'
import { getsCaKey } from '../kubelet-certs/index.js'
import { describeSecret } from '../signer/index.js'
import { CA_SECRET_LOCATION } from './ca-secret.js'
import type { SetupOptions } from './options.js'

interface KeyUse {
  pushesKey: boolean
  moving: readonly NodeSpec[]
}

/** Opens the key if a step needs it, so that a missing key or passphrase stops the plan. Says where the key goes. */
export async function planCaKey(context: Context, use: KeyUse, { caKeyFile }: SetupOptions): Promise<string[]> {
  const { dir, folder, prompter } = context
  const isNew = ({ name }: NodeSpec): boolean => folder.state.get(name).pin === undefined
  const receivers = use.moving.filter((spec) => getsCaKey(context, spec) && isNew(spec))
  if (!use.pushesKey && receivers.length === 0) return []
  const ca = existsSync(caCertificatePath(dir)) ? await readSigningCa(dir, caKeyFile, prompter) : undefined
  const isEncrypted = ca?.passphrase !== undefined
  const holders = sharesKey(folder, isEncrypted) ? namesOf(receivers) : []
  const places = [
    `in ${caKeyFile ?? caKeyPath(resolve(dir))}`,
    ...(use.pushesKey
      ? [`in ${describeSecret(CA_SECRET_LOCATION)}${isEncrypted ? ', without its passphrase' : ''}`]
      : []),
    ...(holders.length > 0 ? [`on ${listed(holders)}, for root alone`] : []),
  ]
  return ['The CA key can sign for any kubelet. It will be:', ...places.map((place) => `  ${place}`)]
}

export function keepSafeLines({ dir, folder, kube }: Context, { caKeyFile }: SetupOptions): string[] {
  const path = resolve(dir)
  const inFolder = path === resolve('.') ? '' : ` --dir ${shellWord(path)}`
  const inCluster = Object.entries({ kubeconfig: kube.kubeconfig, context: kube.context })
    .map(([flag, value]) => (value === undefined ? '' : ` --${flag} ${shellWord(value)}`))
    .join('')
  const hasKey = !folder.settings.vault && (folder.exists ? existsSync(caKeyPath(path)) : caKeyFile === undefined)
  return [
    `Keep ${path} safe${hasKey ? ': it holds the CA key' : ''}.`,
    `  Back it up:     certlet pki backup FILE${inFolder}`,
    `  Check any time: certlet doctor${inFolder}${inCluster}`,
  ]
}
