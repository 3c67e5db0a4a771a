// Becomes dist/helpers.cjs.
import { readTemplate } from '../../src/lib/templates.js'
import { PIPE } from '../../src/lib/transport/openssh/arguments.js'
import { RELAY } from '../../src/lib/transport/openssh/askpass.js'

/** certlet starts its small helpers as `node -e SOURCE -- ARGS`. The single executable runs those sources alone. */
export const isHelper = (source) => [RELAY, PIPE, readTemplate('sandbox/spawner.cjs')].includes(source)
