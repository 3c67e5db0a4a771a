// Reads and edits the flags in the controller manager's manifest that name the files it signs CSRs with.
import { findContainer } from '../../../core/node/static-pods.js'
import { parseYamlDocument } from '../../../lib/bounded-yaml.js'
import { CertletError, tryOr } from '../../../lib/errors.js'
import { commandLineOf, containerPathOf, flagName, flagValue, hostPathOf } from '../../../lib/kube/container.js'
import { at, listAt } from '../../../lib/kube/json.js'
import { printable } from '../../../lib/text.js'
import { findSpan, isListLine, splice } from '../../../lib/yaml-text.js'

/** The first serves every signer. The controller manager takes either it or the others. */
export const SIGNING_FLAG_PREFIXES = [
  'cluster-signing',
  'cluster-signing-kubelet-client',
  'cluster-signing-kubelet-serving',
  'cluster-signing-kube-apiserver-client',
  'cluster-signing-legacy-unknown',
]

const KEPT_FILE = /\/certlet\/ca\/[0-9a-f]+\.(crt|key)$/
const PLAIN_PATH = /^\/[\w./@+-]+$/
const NOTE = ' # certlet: was '
const NOTE_PATTERN = new RegExp(`^${NOTE}(\\S+)`)

export const isKeptFile = (path: string): boolean => KEPT_FILE.test(path)

/** kubeadm's own value needs no note: it is ca.crt or ca.key, in the folder that holds certlet's. */
const usualFileFor = (keptFile: string): string => keptFile.replace(KEPT_FILE, '/ca.$1')

/** An edit changes one value in the text, so that undoing it gives the earlier text again. */
export class SigningManifest {
  readonly #document
  readonly #spec: unknown
  readonly #container: unknown

  constructor(
    readonly path: string,
    readonly text: string,
  ) {
    this.#document = parseYamlDocument(text, { version: '1.1', uniqueKeys: false, logLevel: 'error' })
    this.#spec = tryOr(undefined, () => at(this.#document.toJS(), 'spec'))
    this.#container = findContainer(this.#spec, 'kube-controller-manager')
  }

  flagOf(flag: string): string | undefined {
    return flagValue(commandLineOf(this.#container), flag)
  }

  /** The flag's value before certlet pointed it at a kept file. */
  ownFlagOf(flag: string): string | undefined {
    const value = this.flagOf(flag)
    if (!value || !isKeptFile(value)) return value
    const span = this.#spanOf(flag)
    return (span && NOTE_PATTERN.exec(this.text.slice(span.end))?.[1]) ?? usualFileFor(value)
  }

  hostPathOf(path: string): string {
    return hostPathOf(this.#spec, this.#container, path) ?? path
  }

  /** Points a flag at a kept file of the node. Without one, it gives the flag its own value again. */
  withFile(flag: string, keptFile: string | undefined): SigningManifest {
    const { text } = this
    const [span, present, own] = [this.#spanOf(flag), this.flagOf(flag), this.ownFlagOf(flag)]
    if (text.includes('\uFFFD') || this.#document.errors.length > 0)
      throw this.#unusual('it is not one YAML document in UTF-8')
    if (!span || !present || !own) throw this.#unusual(`it has no --${flag} among its container's arguments`)
    if (keptFile) this.#refuseOtherUser()
    const quote = /["']$/.exec(text.slice(span.start, span.end))?.[0] ?? ''
    const value = keptFile ? this.#containerPathOf(keptFile) : own
    if (!text.endsWith(present + quote, span.end) || ![own, value].every((path) => PLAIN_PATH.test(path)))
      throw this.#unusual(`--${flag} is not written as a plain, absolute path`)
    const note = keptFile && own !== usualFileFor(value) ? NOTE + own : ''
    if (note && !isListLine(span)) throw this.#unusual('its flags are not written one to a line')
    const earlierNote = NOTE_PATTERN.exec(text.slice(span.end))?.[0] ?? ''
    const start = span.end - quote.length - present.length
    return new SigningManifest(this.path, splice(text, start, span.end + earlierNote.length, value + quote + note))
  }

  /** The argument that holds the flag's value. Of two flags with one name, the last counts. */
  #spanOf(flag: string) {
    const commandLine = commandLineOf(this.#container)
    const flagAt = commandLine.findLastIndex((argument) => flagName(argument) === flag)
    if (flagAt === -1) return undefined
    const index = commandLine[flagAt]?.includes('=') ? flagAt : flagAt + 1
    const inCommand = listAt(this.#container, 'command').length
    const place = index < inCommand ? ['command', index] : ['args', index - inCommand]
    const container = listAt(this.#spec, 'containers').indexOf(this.#container)
    return findSpan(this.text, this.#document.getIn(['spec', 'containers', container, ...place], true))
  }

  /** Only root can read a kept key. */
  #refuseOtherUser(): void {
    const user = at(this.#container, 'securityContext', 'runAsUser') ?? at(this.#spec, 'securityContext', 'runAsUser')
    if (!user) return
    throw new CertletError(
      'controller-manager-not-root',
      `by ${printable(this.path)}, the controller manager does not run as root, so it could not read the key that it signs with during a rotation`,
      'Take runAsUser out of that manifest until the rotation has ended. certlet cluster ca extend works as it is.',
    )
  }

  #containerPathOf(file: string): string {
    const path = containerPathOf(this.#spec, this.#container, file)
    if (!path) throw this.#unusual(`its pod mounts no folder that holds ${printable(file)}`)
    return path
  }

  #unusual(why: string): CertletError {
    const hint = 'Give it the form that kubeadm writes, then run this again.'
    return new CertletError('unusual-manifest', `cannot edit ${printable(this.path)}: ${why}`, hint)
  }
}
