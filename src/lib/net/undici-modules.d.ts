// undici has types for its index only.
declare module 'undici/lib/dispatcher/client.js' {
  export { Client as default } from 'undici'
}

declare module 'undici/lib/api/api-request.js' {
  const request: import('undici').Client['request']
  export default request
}

declare module 'undici/lib/api/api-connect.js' {
  const connect: import('undici').Client['connect']
  export default connect
}
