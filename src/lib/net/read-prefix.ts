import type { Readable } from 'node:stream'

/**
 * Takes a stream's first bytes, and leaves what came with them for the next reader.
 * `lengthOf` says how many to take as soon as it can tell, and throws to refuse them.
 */
export function readPrefix(stream: Readable, lengthOf: (received: Buffer) => number | undefined): Promise<Buffer> {
  return new Promise((resolve, reject) => {
    let received = Buffer.alloc(0)
    const leave = () => stream.off('readable', read).off('error', fail).off('end', closed).off('close', closed)
    const fail = (error: unknown) => {
      leave()
      reject(error)
    }
    const closed = () => fail(Object.assign(new Error('it closed the connection'), { code: 'ECONNRESET' }))
    function read(): void {
      try {
        for (let chunk = stream.read(); chunk !== null; chunk = stream.read()) {
          received = Buffer.concat([received, chunk])
          const length = lengthOf(received)
          if (length === undefined || length > received.length) continue
          leave()
          if (length < received.length) stream.unshift(received.subarray(length))
          resolve(received.subarray(0, length))
          return
        }
      } catch (error) {
        fail(error)
      }
    }
    if (stream.destroyed || stream.readableEnded) return closed()
    stream.on('readable', read).on('error', fail).on('end', closed).on('close', closed)
    read()
  })
}
