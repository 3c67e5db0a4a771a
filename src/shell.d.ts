/** A feature's node-side shell, as text. The bundler and the test runner both understand the suffix. */
declare module '*.sh?raw' {
  const source: string
  export default source
}
