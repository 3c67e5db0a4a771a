/**
 * Node and the libraries print arguments, variables and headers when asked to debug, and any of those may be a secret.
 * Call this before anything else is loaded. DEBUG then turns on certlet's stack traces alone.
 */
function confineDebugging() {
  const { env, stderr, pid } = process
  if (env.DEBUG) env.DEBUG = 'certlet'
  if (!env.NODE_DEBUG) return
  delete env.NODE_DEBUG
  // Node has read the variable by now, and writes each entry in one piece, as "SECTION PID: …".
  const entry = new RegExp(`^[A-Z_\\d-]+ (\\x1b\\[\\d+m)?${pid}\\b`)
  const write = stderr.write.bind(stderr)
  stderr.write = (text, ...rest) => (typeof text === 'string' && entry.test(text)) || write(text, ...rest)
  write('! NODE_DEBUG is ignored, as it would print secrets. For stack traces, set DEBUG=certlet.\n')
}

module.exports = { confineDebugging }
