import { type Facts, readFacts } from '../../../core/node/facts.js'
import { bootstrapByFiles } from '../../../core/node/kubelet.js'
import type { RemoteNode } from '../../../core/node/remote-node.js'
import type { Reply } from '../../../core/node/reply.js'
import type { NodeScript } from '../../../core/node/script.js'
import { readUnfinished, type Unfinished } from '../../../core/node/transaction.js'
import { SECOND } from '../../../lib/duration.js'
import { CertletError } from '../../../lib/errors.js'
import type { Certificate } from '../../../lib/x509/certificate.js'
import { ENV_FILE as PROXY_FILE } from '../../proxy/index.js'
import type { Renewal } from '../renewal.js'
import { type ConfigFile, findBootstrapConfig } from './config-file.js'
import { isExported, isUnclosed, readOwnFlag, removeOwnFlag, setsExtraArgs } from './extra-args.js'
import factsShell from './facts.sh?raw'

const DEB = '/etc/default/kubelet'
const RPM = '/etc/sysconfig/kubelet'
const MAX_FLAG_FILE_BYTES = 32 * 1024

/** The file that holds KUBELET_EXTRA_ARGS, or would. */
interface FlagFile {
  path: string
  /** Decoded as Latin-1, so that every byte survives an edit. Undefined if there is no file. */
  text: string | undefined
  /** The target, if it is a symbolic link. */
  realPath: string
  /** Why a flag cannot be put there. */
  obstacle: CertletError | undefined
}

export interface ModeFacts extends Facts {
  flagFile: FlagFile
  /** The value of certlet's flag in that file, if it has one. */
  ownFlag: boolean | undefined
  /** Whether serverTLSBootstrap would be on without that flag. */
  bootstrapByConfig: boolean
  /** Set if it is the configuration file alone that would turn it on. */
  bootstrapConfig: ConfigFile | undefined
  /** From kubelet-server-current.pem, which outlives the setting. */
  requested: Certificate[]
  /** Identifies the kubelet's listening socket, and so changes with a restart. */
  socket: string
  /** The last change of the pair or the mode, if no run has confirmed it. */
  unconfirmed: Unfinished | undefined
}

const INSPECT_MODE: NodeScript = { entry: 'inspect_mode', uses: ['inspect', 'transaction'], sources: [factsShell] }
/** It waits for a change of mode that is under way, which may take this many timeouts. */
const TIMEOUTS = 4

export async function inspectMode(node: RemoteNode): Promise<ModeFacts> {
  const askedAt = Date.now()
  const lockTimeout = Math.ceil((TIMEOUTS * node.options.timeoutMs) / SECOND)
  const reply = await node.run(INSPECT_MODE, { max_bytes: MAX_FLAG_FILE_BYTES, lock_timeout: lockTimeout }, TIMEOUTS)
  const flagFile = readFlagFile(reply)
  const otherFlags = removeOwnFlag(flagFile.text) ?? ''
  return {
    ...readFacts(reply, askedAt),
    flagFile,
    ownFlag: readOwnFlag(flagFile.text),
    bootstrapByConfig: bootstrapByFiles(reply, otherFlags),
    bootstrapConfig: findBootstrapConfig(reply, otherFlags),
    requested: reply.certificates('requested'),
    socket: reply.text('socket') ?? '',
    unconfirmed: readUnfinished(reply),
  }
}

/** Reads facts after getting a rollout slot; earlier facts may be stale. */
export async function inspectInSlot({ context, node, task }: Renewal): Promise<ModeFacts> {
  if (!context.dryRun) await task.waitForSlot()
  task.step('looking')
  return inspectMode(node)
}

/** Decodes the output of `od -b`. Undefined for any other text. */
function fromDump(dump: string): string | undefined {
  if (!/^\d*(\s|$)/.test(dump)) return undefined
  const bytes = dump.split('\n').flatMap((line) => line.trim().split(/\s+/).slice(1))
  return Buffer.from(bytes.map((octal) => Number.parseInt(octal, 8))).toString('latin1')
}

function readFlagFile(reply: Reply): FlagFile {
  const unit = reply.text('unit') ?? ''
  const listed = [...unit.matchAll(/^\s*EnvironmentFile\s*=\s*-?(\S+)/gm)].map(([, path = '']) => path)
  const read = (path: string) => {
    const dump = reply.text(path) ?? ''
    return { path, realPath: reply.text(`${path} target`) || path, dump, text: fromDump(dump) }
  }
  const known = listed.filter((path) => path === DEB || path === RPM)
  // The last one wins. Where the unit cannot be read, the distribution's usual file counts.
  const files = (known.length > 0 ? known : reply.has('rpm') ? [DEB, RPM] : [RPM, DEB]).map(read)
  const file =
    files.findLast(({ text }) => setsExtraArgs(text)) ??
    files.findLast(({ dump }) => dump !== 'absent') ??
    files.at(-1) ??
    read(DEB)
  const refusal = (cause: string, hint: string) => ({
    ...file,
    obstacle: new CertletError('no-extra-args', cause, hint),
  })
  // certlet's own drop-in says nothing of where the unit gets its flags.
  if (listed.some((path) => path !== PROXY_FILE) && known.length === 0) {
    const hint = `Set serverTLSBootstrap with the tool that installed this kubelet and restart it, then run this again.`
    return refusal(`the kubelet's unit reads neither ${DEB} nor ${RPM}`, hint)
  }
  if (file.dump.endsWith('odd') || file.text?.includes('\0')) {
    const cause = `${file.path} is not a text file of at most ${MAX_FLAG_FILE_BYTES / 1024} KiB`
    return refusal(cause, 'Save it as plain UTF-8, then run this again.')
  }
  if (isUnclosed(file.text))
    return refusal(`KUBELET_EXTRA_ARGS in ${file.path} has no end`, 'Close its quotes, then run this again.')
  if (known.length > 0 && isExported(file.text)) {
    const cause = `systemd skips the line "export KUBELET_EXTRA_ARGS=" in ${file.path}, so a flag there has no effect`
    return refusal(cause, 'Delete the line; or, for its flags to take effect, delete "export" and restart the kubelet.')
  }
  const inherited = (reply.text('inherited') ?? '').replace(/--rotate-server-certificates=\w+/, '').trim()
  const isSetElsewhere = inherited !== '' || /KUBELET_EXTRA_ARGS=[^"'\s]|KUBELET_EXTRA_ARGS=["' ]+-/.test(unit)
  if (isSetElsewhere && !setsExtraArgs(file.text)) {
    const hint = `Move it from the unit's drop-in (systemctl cat kubelet) to ${file.path}, and restart the kubelet.`
    return refusal(`KUBELET_EXTRA_ARGS is set outside ${file.path}, and a line there would replace it`, hint)
  }
  return { ...file, obstacle: undefined }
}
