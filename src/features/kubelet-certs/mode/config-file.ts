// serverTLSBootstrap in the kubelet's configuration file, where kubeadm copies it from the ConfigMap kubelet-config.
import { isDeepStrictEqual } from 'node:util'
import { isTrue, KubeletSettings, readYaml } from '../../../core/node/kubelet-settings.js'
import type { Reply } from '../../../core/node/reply.js'
import { CertletError } from '../../../lib/errors.js'
import { printable } from '../../../lib/text.js'

const KEY = 'serverTLSBootstrap'
const SETTING_LINE = new RegExp(String.raw`(?<=^\uFEFF?)["']?${KEY}["']?[ \t]*:.*\r?\n?`, 'gm')

export interface ConfigFile {
  /** The target, if it is a symbolic link. */
  path: string
  text: string
}

export interface ConfigEdit extends ConfigFile {
  edited: string
}

/** The configuration file, if it turns serverTLSBootstrap on and neither a drop-in nor one of these flags has a say. */
export function findBootstrapConfig(reply: Reply, flags: string): ConfigFile | undefined {
  const [file, ...dropIns] = new KubeletSettings(reply).files
  const isSetElsewhere =
    /^[^#\n]*--rotate-server-certificates/m.test(flags) || dropIns.some(({ value }) => value && KEY in value)
  if (!file || !isTrue(file.value?.[KEY]) || isSetElsewhere) return undefined
  return { path: reply.text('config-target') || file.path, text: reply.all('config')[0] ?? '' }
}

/** Takes the setting's line out. Every other byte stays. */
export function withoutBootstrapSetting(file: ConfigFile): ConfigEdit {
  const edited = file.text.replace(SETTING_LINE, '')
  const { [KEY]: _, ...others } = readYaml(file.text).value ?? {}
  if (!file.text.includes('\uFFFD') && isDeepStrictEqual(readYaml(edited).value, others)) return { ...file, edited }
  throw new CertletError(
    'unusual-config',
    `cannot edit ${printable(file.path)}: it is not UTF-8, or ${KEY} is not on a line of its own`,
    `Take ${KEY} out of that file and restart the kubelet, then run this again.`,
  )
}
