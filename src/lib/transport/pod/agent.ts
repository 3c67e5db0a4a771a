// The shell that a node pod runs, and the numbers that both ends must agree on.
import { MINUTE, SECOND } from '../../duration.js'
import { readTemplate } from '../../templates.js'
import { shellQuote, withoutComments } from '../../text.js'
import { OUTPUT_LIMIT } from '../command.js'

/** A multiple of 3, so that a full part has no padding in base64. A Secret holds five. */
export const PART_BYTES = 192 * 1024
/** The pod cuts a reply off here. It leaves room for the line with the exit status. */
export const REPLY_BYTES = OUTPUT_LIMIT + 1024

export const HEARTBEAT_MS = 10 * SECOND
/** For how long both ends wait for an API server that has gone away. */
export const OUTAGE_MS = 5 * MINUTE

const LOOP_TIMES = {
  watch_seconds: 10,
  // Longer than an API server's restart: the pod may talk to another one than certlet does.
  silence_seconds: 60,
  first_contact_seconds: 20,
  outage_seconds: OUTAGE_MS / SECOND,
}

/** The container's command. It holds nothing secret: whoever can read pods sees it. */
export function agentCommand(namespace: string, name: string): string[] {
  const parameters = { namespace, name, part_bytes: PART_BYTES, reply_bytes: REPLY_BYTES, ...LOOP_TIMES }
  const assignments = Object.entries(parameters).map(([key, value]) => `${key}=${shellQuote(String(value))}\n`)
  const shell = (path: string): string => withoutComments(readTemplate(path))
  const agent = assignments.join('') + shell('node/https.sh') + shell('pod/agent.sh')
  // The kubelet expands $(NAME) in a command, and turns $$ into $.
  return ['/bin/sh', '-c', shell('pod/enter.sh'), 'certlet-pod', agent].map((text) => text.split('$').join('$$'))
}
